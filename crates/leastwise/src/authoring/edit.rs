//! Editing the user's policy without losing a comment.

use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

use crate::Error;

pub fn parse(text: &str) -> Result<DocumentMut, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    text.parse().map_err(|error| Error::setup(format!("can't edit the policy: {error}")))
}

/// With the byte order mark and the line endings of the text that it was parsed from.
pub fn print(original: &str, document: &DocumentMut) -> String {
    let mark = if original.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let edited = format!("{mark}{document}");
    if original.contains("\r\n") {
        edited.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        edited
    }
}

pub fn array<'a>(table: &'a mut dyn TableLike, key: &str) -> Option<&'a mut Array> {
    let item = table.get_mut(key)?;
    // Tables of their own become inline ones, which can't hold a comment, so those move above them.
    let comments = |table: &toml_edit::Table| {
        let above = table.decor().prefix().and_then(|raw| raw.as_str()).unwrap_or_default();
        let inside = table.iter().filter_map(|(key, item)| {
            Some([table.key(key)?.leaf_decor().prefix(), item.as_value()?.decor().suffix()])
        });
        let all =
            [above].into_iter().chain(inside.flatten().flatten().filter_map(|raw| raw.as_str()));
        all.flat_map(str::lines)
            .map(str::trim)
            .filter(|line| line.starts_with('#'))
            .map(|line| format!("\n  {line}"))
            .collect::<String>()
    };
    let kept: Vec<String> = item.as_array_of_tables().into_iter().flatten().map(comments).collect();
    item.make_value();
    let list = item.as_array_mut()?;
    list.iter_mut().zip(kept).for_each(|(value, kept)| value.decor_mut().set_prefix(kept + "\n  "));
    Some(list)
}

pub fn table_at<'a>(parent: &'a mut dyn TableLike, key: &str) -> Option<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent.get_mut(key)?.as_table_like_mut()
}

/// Adds to a list, on a line of its own beneath the remark, if there is one. No comment is lost.
pub fn append(
    table: &mut dyn TableLike,
    key: &str,
    new: toml_edit::Value,
    remark: &str,
) -> Option<()> {
    if !table.contains_key(key) {
        table.insert(key, toml_edit::value(Array::new()));
    }
    let list = array(table, key)?;
    let text = |raw: Option<&toml_edit::RawString>| {
        raw.and_then(|raw| raw.as_str()).unwrap_or_default().trim_end().to_owned()
    };
    let mut comments = String::new();
    for item in list.iter_mut() {
        comments += &text(item.decor().prefix());
        let after = text(item.decor().suffix());
        item.decor_mut().set_prefix(std::mem::replace(&mut comments, after) + "\n  ");
        item.decor_mut().set_suffix("");
    }
    comments += &text(Some(list.trailing()));
    comments.extend((!remark.is_empty()).then(|| format!("\n  # {remark}")));
    list.push_formatted(new.decorated(comments + "\n  ", ""));
    list.set_trailing("\n");
    list.set_trailing_comma(true);
    Some(())
}

/// Replaces each item by any number, each perhaps with a remark above it. No comment is lost: in
/// TOML's tree one belongs to the item after it, whichever the user meant.
pub fn rewrite(
    list: &mut Array,
    mut replace: impl FnMut(&toml_edit::Value) -> Vec<(toml_edit::Value, Option<&'static str>)>,
) {
    let text = |raw: Option<&toml_edit::RawString>| {
        raw.and_then(|raw| raw.as_str()).unwrap_or_default().to_owned()
    };
    let comments =
        |decor: &str| decor.rsplit_once('\n').map_or("", |(lines, _)| lines).trim_end().to_owned();
    let old: Vec<_> = list.iter().map(|item| (item.clone(), replace(item))).collect();
    let is_same = |(item, new): &(toml_edit::Value, Vec<(toml_edit::Value, Option<&str>)>)| {
        let [(only, None)] = &new[..] else { return false };
        only.to_string() == item.to_string()
    };
    if old.iter().all(is_same) {
        return;
    }
    let is_tall = list.to_string().trim().contains('\n')
        && old.iter().any(|(item, _)| {
            text(item.decor().prefix()).contains('\n') || text(item.decor().suffix()).contains('\n')
        })
        || text(Some(list.trailing())).contains('\n')
        || old
            .iter()
            .flat_map(|(_, new)| new)
            .any(|(value, remark)| remark.is_some() || value.is_inline_table());
    let mut carried = String::new();
    list.clear();
    for (item, new) in old {
        carry(&mut carried, &comments(&text(item.decor().prefix())));
        for (value, remark) in new {
            let remark = remark
                .map(|remark| format!("\n  # {remark}"))
                .filter(|remark| !carried.ends_with(remark))
                .unwrap_or_default();
            let gap = if is_tall {
                "\n  "
            } else if list.is_empty() {
                ""
            } else {
                " "
            };
            list.push_formatted(
                value.decorated(format!("{}{remark}{gap}", std::mem::take(&mut carried)), ""),
            );
        }
        carry(&mut carried, &comments(&text(item.decor().suffix())));
    }
    carry(&mut carried, &comments(&text(Some(list.trailing()))));
    let ending = if is_tall && !(list.is_empty() && carried.is_empty()) { "\n" } else { "" };
    list.set_trailing(carried + ending);
    list.set_trailing_comma(is_tall && !list.is_empty());
}

/// A comment from the end of a removed item's line must not run on from the one before it.
fn carry(carried: &mut String, comments: &str) {
    if !carried.is_empty() && comments.trim_start_matches([' ', '\t']).starts_with('#') {
        *carried += "\n ";
    }
    *carried += comments;
}
