//! JSON strings: where one ends, and its text with and without escapes.

use memchr::memchr;
use serde_json::Value;

/// Just past the closing quote of the string that opens at `start`.
pub(super) fn end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(rest) = bytes.get(at..)
        && let Some(length) = memchr(b'"', rest)
    {
        at += length + 1;
        let before = rest.get(..length).unwrap_or_default().iter().rev();
        if before.take_while(|byte| **byte == b'\\').count() % 2 == 0 {
            return at;
        }
    }
    bytes.len()
}

/// The text of what stands between a string's quotes, or its start once that has `most` bytes.
/// It takes one buffer, where `serde_json` fills a growing one and then copies that.
pub(super) fn unescape(mut rest: &str, most: usize) -> Option<String> {
    let mut text = String::with_capacity(rest.len().min(most));
    while text.len() < most && !rest.is_empty() {
        let (ahead, _) = rest.split_at_checked(rest.ceil_char_boundary(most - text.len()))?;
        let plain = memchr(b'\\', ahead.as_bytes()).unwrap_or(ahead.len());
        let (plain, after) = rest.split_at_checked(plain)?;
        text.push_str(plain);
        rest = after;
        if let Some(escape) = after.strip_prefix('\\') {
            let (letter, after) = unescape_one(escape)?;
            text.push(letter);
            rest = after;
        }
    }
    Some(text)
}

/// Takes what follows a backslash, and returns its character and the rest.
fn unescape_one(escape: &str) -> Option<(char, &str)> {
    let (kind, rest) = escape.split_at_checked(1)?;
    let letter = match kind {
        "\"" => '"',
        "\\" => '\\',
        "/" => '/',
        "b" => '\u{8}',
        "f" => '\u{c}',
        "n" => '\n',
        "r" => '\r',
        "t" => '\t',
        "u" => {
            let (first, rest) = code_unit(rest)?;
            if let Some(letter) = char::from_u32(first.into()) {
                return Some((letter, rest));
            }
            let (second, rest) = code_unit(rest.strip_prefix("\\u")?)?;
            return Some((char::decode_utf16([first, second]).next()?.ok()?, rest));
        }
        _ => return None,
    };
    Some((letter, rest))
}

fn code_unit(text: &str) -> Option<(u16, &str)> {
    let (digits, rest) = text.split_at_checked(4).filter(|_| !text.starts_with('+'))?;
    Some((u16::from_str_radix(digits, 16).ok()?, rest))
}

/// Writes a text as a JSON string.
pub fn write_string(out: &mut String, text: &str) {
    match text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        true => super::write(out, Value::from(text)),
        false => out.extend(["\"", text, "\""]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_read_and_written_as_serde_json_does() {
        let pieces = [
            "a",
            "é",
            "😀",
            "long enough to pass",
            r"\\",
            r#"\""#,
            r"\/",
            r"\b",
            r"\f",
            r"\n",
            r"\r",
            r"\t",
            r"\u0041",
            r"\u00E9",
            r"\u0000",
            r"\ud83d",
            r"\ude00",
            r"\ud83d\uDE00",
            r"\u+041",
            r"\u00",
            r"\x",
            r"\é",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let inner: String =
                (0..random.usize(..6)).filter_map(|_| random.choice(pieces)).collect();
            let json = format!("\"{inner}\"");
            let text = serde_json::from_str::<String>(&json).ok();
            assert_eq!(unescape(&inner, usize::MAX), text, "{json}");
            assert_eq!(end(format!(r#"[{json},"b"]"#).as_bytes(), 1), json.len() + 1, "{json}");
            let Some(text) = text else { continue };
            let most = random.usize(..12);
            let start = unescape(&inner, most).unwrap_or_default();
            assert!(text.starts_with(&start), "{json}");
            assert!((most.min(text.len())..most + 8).contains(&start.len()), "{json}");
            let mut written = String::new();
            write_string(&mut written, &text);
            assert_eq!(written, Value::from(text).to_string());
        }
    }
}
