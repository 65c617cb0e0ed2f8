//! Whether a person is watching for questions. A call from a coding client waits only then.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::base::state::State;

/// In the state folder. Its time says when someone last looked.
const FILE: &str = "watched";
/// Longer than the pause between two looks of the console's or the terminal's.
const LASTS: Duration = Duration::from_secs(5);

/// If this fails, calls are only refused sooner.
pub fn note_watching(state: &State) {
    drop(File::create(state.folder.join(FILE)).and_then(|it| it.set_modified(SystemTime::now())));
}

pub fn is_watched(state: &State) -> bool {
    let looked = state.folder.join(FILE).metadata().and_then(|file| file.modified());
    looked.is_ok_and(|time| time.elapsed().is_ok_and(|since| since < LASTS))
}
