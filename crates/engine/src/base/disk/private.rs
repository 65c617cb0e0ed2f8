//! Writing files that only their owner may read.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use crate::Error;

/// Makes a file with mode 0600, whole or not at all. Of several processes, the first wins.
pub fn create_once(path: &Path, content: &[u8]) -> Result<(), Error> {
    if path.exists() {
        return Ok(());
    }
    match write_private(path, |file| file.write_all(content), |file| file.persist_noclobber(path)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(Error::file(path, error)),
        _ => Ok(()),
    }
}

/// Replaces a file with one of mode 0600, whole or not at all.
pub fn replace(path: &Path, content: &[u8]) -> Result<(), Error> {
    write_private(path, |file| file.write_all(content), |file| file.persist(path))
        .map_err(|error| Error::file(path, error))
}

/// Makes a new file of mode 0600, whole or not at all.
pub fn create_with(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    write_private(path, fill, |file| file.persist_noclobber(path))
        .map_err(|error| Error::file(path, error))
}

fn write_private(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
    place: impl FnOnce(tempfile::NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    fill(file.as_file_mut())?;
    file.as_file().sync_all()?;
    place(file)?;
    File::open(folder)?.sync_all()
}
