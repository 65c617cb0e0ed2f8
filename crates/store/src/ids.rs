//! The clock, and fresh ids and credentials.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use leastwise_core::Time;

/// Matches every credential that [`credential`] makes, so that one is never recorded.
pub const CREDENTIAL_PATTERN: &str = "lw_secret_[A-Za-z0-9_-]{8,}";

/// Sorts after every id.
pub const AFTER_ALL: &str = "z";

pub fn now() -> Time {
    // A clock before 1970 reads as the far future, when everything has expired.
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(Time::MAX / 2, |since| since.as_millis() as Time)
}

pub fn timestamp(time: Time) -> String {
    const LAST_OF_YEAR_9999: Time = 253_402_300_799_000;
    let since = Duration::from_millis(time.clamp(0, LAST_OF_YEAR_9999) as u64);
    humantime::format_rfc3339_millis(UNIX_EPOCH + since).to_string()
}

/// The time and 60 random bits. Ids that sort by time keep the store's indexes compact.
pub fn fresh(prefix: &str) -> String {
    made_of(prefix, now(), rand::random())
}

pub fn made_of(prefix: &str, time: Time, random: u64) -> String {
    let bits = (time as u128) << 60 | u128::from(random >> 4);
    let digits =
        (0..21).rev().filter_map(|place| char::from_digit((bits >> (5 * place)) as u32 % 32, 32));
    format!("{prefix}_{}", digits.collect::<String>())
}

pub fn credential(secret: [u8; 32]) -> String {
    format!("lw_secret_{}", URL_SAFE_NO_PAD.encode(secret))
}
