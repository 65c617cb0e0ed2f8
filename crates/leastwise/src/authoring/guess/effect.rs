//! What a tool does, going by the verbs in its name and description.

use leastwise_core::policy::Effect;

use super::{Arguments, first_sentence, is_among};

const READS: &str = "browse calculate check compute convert count crawl describe explain fetch \
    find get glob grep inspect list load look lookup ls query read retrieve scrape search show \
    summarise summarize think translate view visit";
const WRITES: &str = "add append assign change copy create edit fork forward import insert invite \
    modify move notify patch post publish put remember rename replace reply reserve save send set \
    share store submit update upload upsert write";
/// These are nouns as often, as in `order_lookup`.
const MAY_WRITE: &str = "book comment draft email mail message order schedule";
const CRITICAL: &str = "approve bash buy cancel charge clear delete deploy destroy drop erase eval \
    evaluate exec execute grant install interpreter kill merge pay purchase purge push python \
    refund remove repl reset restart revoke run sell shell terminal terminate trade transfer truncate \
    uninstall wipe wire withdraw";
/// What a read may be joined to in prose, though no name is judged by these alone.
const ALSO_CHANGES: &str = "acknowledge archive close consume mark";
const SECRETS: &str = "credential env password secret";
const DATABASES: &str = "cypher database db graphql sql";
const MONEY: &str = "fund money payment";
const ARITHMETIC: &str = "add divide multiply subtract";
/// Frameworks' tools that keep an agent's plan in its own state.
const PLANS: [&str; 2] = ["write todos", "read todos"];
const SENDS: &str = "email forward invite mail notify post publish reply send share submit upload";
const KEPT: &str = "draft file memory";

/// The effect, and why, if anything says what it does. A description can make the name's effect
/// stricter, and never milder.
pub(super) fn of(
    name: &[String],
    description: &str,
    arguments: &Arguments,
) -> Option<(Effect, String)> {
    let has = |all: &str| name.iter().any(|word| is_among(word, all));
    let is_sum = matches!(name, [verb] if is_among(verb, ARITHMETIC)) && arguments.only_numbers;
    if is_sum || PLANS.contains(&name.join(" ").as_str()) {
        return Some((Effect::Read, "it changes nothing outside the agent".into()));
    }
    let sentence = first_sentence(description);
    let runs_search = |word: &String| is_among(word, "execute run") && has("search");
    let first = sentence.first().filter(|word| !runs_search(word));
    // `Return an item` is no read.
    let returns =
        matches!(&sentence[..], [a, b, ..] if a == "returns" || a == "return" && b == "the");
    let described = first.and_then(|word| leading_verb(word));
    let described = described.or(returns.then_some((Effect::Read, "return"))).into_iter();
    let verbs = clauses(name).filter_map(verb).map(|(effect, verb)| (effect, "name", verb));
    let is_partly_known = clauses(name).count() > 1 && clauses(name).any(|it| verb(it).is_none());
    let verbs = described.map(|(effect, verb)| (effect, "description", verb)).chain(verbs);
    let strictest = verbs.max_by_key(|(effect, ..)| *effect as u8);
    let (effect, part, verb) = strictest.filter(|_| !is_partly_known)?;
    let stricter = stricter(effect, name, &sentence, arguments);
    let stricter = stricter.map(|(effect, why)| (effect, why.to_owned()));
    Some(stricter.unwrap_or_else(|| (effect, format!("its {part} says \"{verb}\""))))
}

/// What shows that a tool can do more than this effect.
pub(super) fn stricter(
    effect: Effect,
    name: &[String],
    sentence: &[String],
    arguments: &Arguments,
) -> Option<(Effect, &'static str)> {
    let has = |all: &str| name.iter().any(|word| is_among(word, all));
    let offers = |all: &str| arguments.operations.iter().any(|word| is_among(word, all));
    let queries = has(DATABASES) || sentence.iter().any(|word| is_among(word, "sql cypher"));
    Some(match effect {
        Effect::Critical => return None,
        _ if arguments.has_code || queries && arguments.has_query => {
            (Effect::Critical, "it takes code, a command or a database query")
        }
        _ if offers(CRITICAL) => {
            (Effect::Critical, "one of its operations deletes or runs something")
        }
        Effect::Write if arguments.has_amount || has(MONEY) => {
            (Effect::Critical, "it may move money")
        }
        Effect::Write => return None,
        Effect::Read if has(SECRETS) => (Effect::Critical, "it may reveal secrets"),
        Effect::Read if arguments.has_recipient => (Effect::Write, "it takes a recipient"),
        Effect::Read if arguments.has_output => (Effect::Write, "it takes a path to write to"),
        Effect::Read if offers(WRITES) || arguments.has_switch => {
            (Effect::Write, "one of its options changes something")
        }
        Effect::Read if has("replace") || goes_on_to_change(sentence) => {
            (Effect::Write, "it is said to change something too")
        }
        Effect::Read => return None,
    })
}

/// `Gets mail and marks it read`. In `List pages and posts` the forms differ, so that is a noun.
fn goes_on_to_change(sentence: &[String]) -> bool {
    let is_inflected = sentence.first().is_some_and(|verb| verb.ends_with('s'));
    let changes = |word: &String| {
        word.ends_with('s') == is_inflected
            && [WRITES, CRITICAL, ALSO_CHANGES].iter().any(|all| is_among(word, all))
    };
    clauses(sentence).skip(1).filter_map(<[String]>::first).any(changes)
}

pub(super) fn is_verb(word: &str) -> bool {
    leading_verb(word).is_some() || is_among(word, ALSO_CHANGES)
}

/// Whether a write only keeps something, as in a file or a draft.
pub(super) fn stays_local(name: &[String], arguments: &Arguments) -> bool {
    let has = |all: &str| name.iter().any(|word| is_among(word, all));
    let paths = arguments.count_of("path");
    (has(KEPT) || paths > 0) && paths == arguments.targets.len() && !has(SENDS)
}

/// `find_and_replace` does two things.
fn clauses(words: &[String]) -> impl Iterator<Item = &[String]> {
    words.split(|word| ["and", "or", "then"].contains(&word.as_str()))
}

fn leading_verb(word: &str) -> Option<(Effect, &str)> {
    let kinds = [
        (CRITICAL, Effect::Critical),
        (WRITES, Effect::Write),
        (MAY_WRITE, Effect::Write),
        (READS, Effect::Read),
    ];
    kinds.iter().find(|(all, _)| is_among(word, all)).map(|(_, effect)| (*effect, word))
}

/// After a leading `get`, `refunds` is a noun. With no such start, the strictest word counts.
fn verb(clause: &[String]) -> Option<(Effect, &str)> {
    let reading = |word: &&String| is_among(word, READS);
    let find = |all: &str, effect| {
        clause.iter().find(|word| is_among(word, all)).map(|word| (effect, word.as_str()))
    };
    let checks_in = matches!(clause, [a, b, ..] if a == "check" && is_among(b, "in out"));
    // Few words say so from any place: `archive_list` is no read.
    let named_read = || find("lookup retrieve scrape search", Effect::Read);
    let leading = clause.first().filter(reading).filter(|_| !checks_in);
    (leading.map(|word| (Effect::Read, word.as_str())))
        .or_else(|| find(CRITICAL, Effect::Critical))
        .or_else(|| find(WRITES, Effect::Write))
        .or_else(named_read)
        .or_else(|| find(MAY_WRITE, Effect::Write))
}
