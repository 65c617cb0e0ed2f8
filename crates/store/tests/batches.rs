//! Jobs that share a commit.
#![cfg(test)]

use std::sync::mpsc;

use leastwise_core::authority::token::Root;
use leastwise_core::record::{Event, Head, Keys};
use leastwise_core::refusal::Refusal;
use leastwise_core::signing::jws::Key;
use leastwise_store::{Address, Keyholder, Mode, Result, Scope, Store, Tx, event, fault};

struct OneKey;

impl Keyholder for OneKey {
    fn signer(&self) -> std::result::Result<Key, Refusal> {
        Ok(Key::from_seed(&[1; 32]))
    }

    fn roots(&self) -> std::result::Result<Vec<Root>, Refusal> {
        Ok(vec![Root { key: self.signer()?.public(), exp: None, revoked: false }])
    }

    fn redact(&self, _: &mut Event) {}
}

fn open(folder: &tempfile::TempDir) -> Store {
    let file = folder.path().join("leastwise.db");
    std::fs::write(&file, leastwise_store::empty_file().unwrap()).unwrap();
    Store::open(&Address::File(file), Box::new(OneKey)).unwrap()
}

fn append(tx: &mut Tx, id: &str, run: &str) -> Result<()> {
    tx.append(Event { run: Some(run.into()), ..event(id, Keys { revoked: None, signer: None }) })
}

#[tokio::test]
async fn a_job_that_fails_leaves_nothing_and_fails_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let (store, (release, held)) = (open(&folder), mpsc::channel());
    let (started, has_started) = mpsc::channel();
    let gate = store.write(Scope::common(), Mode::Write, move |_| {
        started.send(()).map_err(fault)?;
        held.recv().map_err(fault)
    });
    has_started.recv().unwrap();
    let job = |name: &'static str, ending: fn(&mut Tx) -> Result<()>| {
        store.write(Scope::run("run"), Mode::Sync, move |tx| {
            append(tx, name, "run")?;
            tx.remember("run", name, "kept")?;
            append(tx, &format!("{name} again"), "run")?;
            ending(tx)
        })
    };
    let jobs = [
        job("first", |_| Ok(())),
        job("gives up", |_| Err(fault("no"))),
        job("breaks a constraint", |tx| {
            tx.insert_run("run", 0, None)?;
            // Not even a job that looks away is kept.
            tx.insert_run("run", 0, None).or(Ok(()))
        }),
        job("strays", |tx| append(tx, "elsewhere", "another")),
        job("last", |_| Ok(())),
    ];
    release.send(()).unwrap();
    gate.await.unwrap();
    let outcomes = futures::future::join_all(jobs).await;
    assert_eq!(
        Vec::from_iter(outcomes.iter().map(|it| it.is_ok())),
        [true, false, false, false, true]
    );

    let read =
        |tx: &mut Tx| Ok((tx.page(0, None)?, tx.other_keys("run", "")?, tx.latest_checkpoints()?));
    let (records, keys, checkpoints) = store.read(read).await.unwrap();
    let ids = Vec::from_iter(records.iter().map(|row| row.id.as_str()));
    assert_eq!((ids, keys), (vec!["first", "first again", "last", "last again"], 2));
    let signed = Head::verify(&checkpoints[0], &OneKey.roots().unwrap()).unwrap();
    let mut head = Head::start(&signed.writer);
    records.iter().for_each(|row| head.advance(&row.body));
    assert_eq!(head, signed);
}

#[tokio::test]
async fn the_store_goes_on_after_a_job_panics() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    let bug = |tx: &mut Tx| -> Result<()> {
        tx.remember("run", "key", "lost")?;
        panic!("a bug")
    };
    assert!(store.write(Scope::run("run"), Mode::Write, bug).await.is_err());
    assert!(store.read(|_| -> Result<()> { panic!("a bug") }).await.is_err());
    store.leave(Scope::run("run"), bug);
    store.flush().await;
    store.write(Scope::run("run"), Mode::Write, |tx| append(tx, "next", "run")).await.unwrap();
    let read = |tx: &mut Tx| Ok((tx.page(0, None)?.len(), tx.recall("run", "key")?));
    assert_eq!(store.read(read).await.unwrap(), (1, None));
}
