//! What a tool does, going by the verbs in its name and description.

use leastwise_core::policy::Effect;

use super::{Arguments, is_among, words};

const READS: &str = "browse calculate check compute convert count crawl describe fetch find get \
    glob grep inspect list load look lookup ls query read retrieve scrape search show \
    summarise summarize think translate view visit";
const WRITES: &str = "add append assign change create edit forward insert invite move notify patch \
    post publish put remember rename reply reserve save send set share store submit update upload \
    write";
/// These are nouns as often, as in `order_lookup`.
const MAY_WRITE: &str = "book comment draft email mail message order schedule";
const CRITICAL: &str = "approve bash buy cancel charge clear delete deploy destroy drop erase eval \
    exec execute grant install interpreter kill merge pay purchase purge push python refund remove \
    repl reset revoke run sell shell terminal terminate trade transfer truncate wipe wire withdraw";
const DATABASES: &str = "cypher database db graphql sql";
const MONEY: &str = "fund money payment";
const ARITHMETIC: &str = "add divide multiply subtract";
/// Frameworks' tools that keep an agent's plan in its own state.
const PLANS: [&str; 2] = ["write todos", "read todos"];
const SENDS: &str = "email forward invite mail notify post publish reply send share submit upload";
const KEPT: &str = "draft file memory";

/// The effect, and why. A description can make the name's effect stricter, and never milder.
pub(super) fn of(name: &[String], description: &str, arguments: &Arguments) -> (Effect, String) {
    let has = |all: &str| name.iter().any(|word| is_among(word, all));
    let is_sum = matches!(name, [verb] if is_among(verb, ARITHMETIC)) && arguments.only_numbers;
    if is_sum || PLANS.contains(&name.join(" ").as_str()) {
        return (Effect::Read, "it changes nothing outside the agent".into());
    }
    let sentence = words(description.trim().split(['.', '\n']).next().unwrap_or_default());
    // After an "and" in prose there is a noun as often as a verb.
    let runs_search = |word: &String| is_among(word, "execute run") && has("search");
    let first = sentence.first().filter(|word| !runs_search(word));
    let described = first.and_then(|word| leading_verb(word)).into_iter();
    let verbs = clauses(name).filter_map(verb).map(|(effect, verb)| (effect, "name", verb));
    let is_partly_known = clauses(name).count() > 1 && clauses(name).any(|it| verb(it).is_none());
    let verbs = described.map(|(effect, verb)| (effect, "description", verb)).chain(verbs);
    let strictest = verbs.max_by_key(|(effect, ..)| *effect as u8);
    let Some((effect, part, verb)) = strictest.filter(|_| !is_partly_known) else {
        return (Effect::Critical, "unsure, since nothing says what it does".into());
    };
    let queries = has(DATABASES) || sentence.iter().any(|word| is_among(word, "sql cypher"));
    let (effect, why) = match effect {
        Effect::Critical => (effect, None),
        _ if arguments.has_code || queries && arguments.has_query => {
            (Effect::Critical, Some("it takes code, a command or a database query"))
        }
        Effect::Write if arguments.has_amount || has(MONEY) => {
            (Effect::Critical, Some("it may move money"))
        }
        Effect::Read if arguments.has_recipient => (Effect::Write, Some("it takes a recipient")),
        _ => (effect, None),
    };
    (effect, why.map_or_else(|| format!("its {part} says \"{verb}\""), String::from))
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
