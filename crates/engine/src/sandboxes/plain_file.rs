//! Reading a file that confined code can write.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;

pub const MAX_BYTES: u64 = 1 << 20;

pub fn text(path: &Path) -> Option<String> {
    String::from_utf8(bytes(path, MAX_BYTES)?).ok()
}

/// Of a plain file. Code may have left a link or a pipe in its place.
pub fn bytes(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    file.metadata().ok().filter(|it| it.is_file() && it.len() < limit)?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}
