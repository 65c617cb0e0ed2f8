//! The state of one review, shared by the snippet and the code nested in it.

use std::collections::{BTreeSet, HashMap, HashSet};

use tree_sitter::{Node, Tree};

use crate::syntax::{self, Budget, Step};
use crate::text::HOLE;
use crate::{Concern, Finding, Language, places};

const MAX_FINDINGS: usize = 20;
/// Every recursion in the crate passes through [`Review::nest`], which this bounds.
const MAX_NESTING: usize = 12;
const TOO_MUCH: &str = "is too deep or too slow to review";

/// Reads code of either language, since each can hold the other.
type Reader = fn(&mut Review, Language, &str);

pub struct Review<'a> {
    reader: Reader,
    pub budget: &'a Budget,
    pub cwd: String,
    /// The shell's variables and functions, which `eval` and child shells see too.
    pub variables: HashMap<String, String>,
    pub functions: HashSet<String>,
    writable: Vec<String>,
    findings: BTreeSet<(usize, Concern, &'static str)>,
    line: usize,
    nesting: usize,
}

impl<'a> Review<'a> {
    pub fn new(reader: Reader, budget: &'a Budget, cwd: &str, writable: &[&str]) -> Self {
        let cwd = places::resolve(places::HOME, cwd);
        let folders = places::ALWAYS_WRITABLE.split(' ').chain(writable.iter().copied());
        let writable = folders.map(|folder| places::resolve(&cwd, folder)).collect();
        let (variables, functions, findings) = Default::default();
        Self { reader, budget, cwd, variables, functions, writable, findings, line: 1, nesting: 0 }
    }

    pub fn finish(self) -> Vec<Finding> {
        let mut kept: Vec<Finding> = Vec::new();
        for (line, concern, what) in self.findings {
            if kept.iter().filter(|finding| finding.concern == concern).count() < MAX_FINDINGS {
                kept.push(Finding { concern, line, what });
            }
        }
        kept
    }

    pub fn read(&mut self, language: Language, code: &str) {
        (self.reader)(self, language, code);
    }

    /// Reviews something that the current line runs in the same process.
    pub fn nest(&mut self, inner: impl FnOnce(&mut Self)) {
        if self.nesting >= MAX_NESTING || !self.budget.spend(self.cwd.len()) {
            return self.report(Concern::Unreadable, TOO_MUCH);
        }
        self.nesting += 1;
        inner(self);
        self.nesting -= 1;
    }

    /// Reviews something that runs in a child process, whose change of folder ends with it.
    pub fn child(&mut self, inner: impl FnOnce(&mut Self)) {
        let cwd = self.cwd.clone();
        self.nest(inner);
        self.cwd = cwd;
    }

    /// Reports code that isn't fully known, and returns whether any of it can be read.
    pub fn evaluates(&mut self, code: &str) -> bool {
        if code.contains(HOLE) {
            self.report(Concern::Unreadable, "runs code built at run time");
        }
        code != HOLE
    }

    pub fn parse(&mut self, language: Language, code: &str) -> Option<Tree> {
        let tree = syntax::parse(language, code, self.budget);
        if tree.is_none() {
            self.report(Concern::Unreadable, TOO_MUCH);
        }
        tree
    }

    /// Walks the tree, past syntax errors too: bash runs the lines before one.
    pub fn walk<'t>(
        &mut self,
        tree: &'t Tree,
        mut visit: impl FnMut(&mut Self, Step, Node<'t>, Node<'t>),
    ) {
        let mut error = None;
        let walked = syntax::walk(tree, self.budget, |step, node, parent| {
            self.move_to(syntax::line(node));
            // The first node to be left with an error in it is the innermost.
            if step == Step::Leave && node.has_error() {
                error.get_or_insert(syntax::line(node));
            }
            visit(self, step, node, parent);
        });
        for (line, what) in [(error, "doesn't parse"), (walked.err(), TOO_MUCH)] {
            if let Some(line) = line {
                self.move_to(line);
                self.report(Concern::Unreadable, what);
            }
        }
    }

    pub fn move_to(&mut self, line: usize) {
        if self.nesting == 0 {
            self.line = line;
        }
    }

    pub fn report(&mut self, concern: Concern, what: &'static str) {
        self.findings.insert((self.line, concern, what));
    }

    pub fn resolve(&self, path: &str) -> String {
        let left = self.budget.spend(4 * (self.cwd.len() + path.len()));
        if left { places::resolve(&self.cwd, path) } else { HOLE.to_owned() }
    }

    pub fn writes(&mut self, path: &str) {
        let path = self.resolve(path);
        if !self.writable.iter().any(|folder| places::may_be_under(&path, folder)) {
            self.report(Concern::Writes, "changes a file outside the workspace");
        }
    }

    pub fn uses_path(&mut self, path: &str) {
        if self.budget.spend(4 * path.len()) && places::is_secret_path(path) {
            self.report(Concern::Credentials, "refers to a file of credentials");
        }
    }

    pub fn uses_variable(&mut self, name: &str) {
        if places::is_secret_variable(name) {
            self.report(Concern::Credentials, "reads a secret from the environment");
        }
    }
}
