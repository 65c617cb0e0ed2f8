//! The lines of spawns and messages between two shapes, and where their labels go.

use super::layout::{GAP, Rect};

/// How far from the line of a spawn a message leaves and arrives.
const LANE: i32 = 14;
/// About the size of a label's letter.
const LETTER: (i32, i32) = (7, 13);

pub struct Line {
    pub path: String,
    /// How far right it goes.
    pub right: i32,
    pub label: Rect,
}

pub fn spawn(parent: &Rect, child: &Rect) -> String {
    curve((parent.right(), parent.level()), (child.x, child.level()))
}

/// A refused message has a lane of its own, beyond that of those that went through.
pub fn message(from: &Rect, to: &Rect, is_refused: bool, letters: usize) -> Line {
    let (aside, width) = (if is_refused { 9 } else { 0 }, letters as i32 * LETTER.0);
    let label = |x, y| Rect { x, y, width, height: LETTER.1 };
    let right = from.right().max(to.right());
    if from.right() < to.x {
        let (y1, y2) = (from.level() - LANE - aside, to.level() - LANE - aside);
        let label = label(to.x - 10 - width, y2 - LETTER.1 - 2 - aside);
        return Line { path: curve((from.right(), y1), (to.x, y2)), right, label };
    }
    if to.right() < from.x {
        let (y1, y2) = (from.level() + LANE + aside, to.level() + LANE + aside);
        let label = label(from.x - 10 - width, y1 + 2 + aside);
        return Line { path: curve((from.x, y1), (to.right(), y2)), right, label };
    }
    // The way up goes around the way down, and around its label.
    let down = (to.y - from.y).signum();
    let (lane, bulge) = if down > 0 { (LANE + 4 + aside, 26) } else { (5 + aside, 104) };
    let (y1, y2) = (from.level() + down * lane, to.level() - down * lane);
    let bulge = bulge + ((y2 - y1).abs() / 8).min(30) + aside;
    let (turn, right) = (right + bulge, right + bulge * 3 / 4);
    Line {
        path: format!("M{} {y1}C{turn} {y1} {turn} {y2} {} {y2}", from.right(), to.right()),
        right,
        label: label(right + 5, (y1 + y2 - LETTER.1) / 2 + aside * 2),
    }
}

fn curve((x1, y1): (i32, i32), (x2, y2): (i32, i32)) -> String {
    // It turns early, which leaves a level stretch by the deeper agent for a label.
    let (left, right) = (x1.min(x2), x1.max(x2));
    let (turn, level) = (left + GAP / 4, (left + GAP / 2).min(right));
    match x1 < x2 {
        true => format!("M{x1} {y1}C{turn} {y1} {turn} {y2} {level} {y2}H{x2}"),
        false => format!("M{x1} {y1}H{level}C{turn} {y1} {turn} {y2} {x2} {y2}"),
    }
}
