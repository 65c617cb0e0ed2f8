//! Follows variables, imports and methods to what they stand for, across files.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use super::expr::Expr;
use super::frameworks::ATTACHES;
use super::module::Module;
use crate::text::listed;

const MAX_HOPS: usize = 12;
/// How much syntax one question may look at.
const MAX_VISITS: usize = 50_000;

pub struct Project<'a> {
    modules: &'a [Module<'a>],
    /// By the last word of the name that imports them.
    by_name: HashMap<&'a str, Vec<&'a Module<'a>>>,
    /// What later statements add to an object, as `graph.add_node(…)` does.
    attached: HashMap<Expr<'a>, Vec<Expr<'a>>>,
}

impl<'a> Project<'a> {
    pub fn new(modules: &'a [Module<'a>]) -> Self {
        let mut project = Self { modules, by_name: HashMap::new(), attached: HashMap::new() };
        for module in modules {
            let name = importable(module).last().copied().unwrap_or_default();
            project.by_name.entry(name).or_default().push(module);
        }
        for call in project.calls() {
            let (owner, parts) = match call.word() {
                "register_function" if call.keyword("caller").is_some() => {
                    (call.keyword("caller"), Vec::from_iter(call.argument(0, "f")))
                }
                // A tool is used only in the chats of the agent whose model is offered it.
                "register_for_llm" => (call.receiver(), registered(call)),
                word if listed(ATTACHES, word) => (call.receiver(), call.arguments()),
                _ => continue,
            };
            if let Some(owner) = owner {
                project.attached.entry(project.resolve(owner)).or_default().extend(&parts);
            }
        }
        project
    }

    pub fn calls(&self) -> impl Iterator<Item = Expr<'a>> + use<'a> {
        let modules = self.modules.iter();
        modules.flat_map(|module| module.calls.iter().map(move |&node| Expr { module, node }))
    }

    /// Every comparison, or every definition of a function.
    pub fn all(&self, kind: &'static str) -> impl Iterator<Item = Expr<'a>> + use<'a> {
        let modules = self.modules.iter();
        let all = modules.flat_map(|module| module.others.iter().map(move |&n| (module, n)));
        all.map(|(module, node)| Expr { module, node }).filter(move |expr| expr.is(kind))
    }

    /// The expression or definition at the end of a chain of variables.
    pub fn resolve(&self, expr: Expr<'a>) -> Expr<'a> {
        successors(Some(expr), |&expr| self.origin(expr)).take(MAX_HOPS).last().unwrap_or(expr)
    }

    pub fn setting(&self, call: Expr<'a>, keys: &str) -> Option<Expr<'a>> {
        call.keyword(keys).map(|value| self.resolve(value))
    }

    /// What later statements add to it, as `tools.append(…)` does.
    pub fn attached_to(&self, object: Expr<'a>) -> impl Iterator<Item = Expr<'a>> {
        self.attached.get(&object).into_iter().flatten().copied()
    }

    /// All that these objects are made of, with the bodies of the functions that they name.
    pub fn held(
        &self,
        roots: impl IntoIterator<Item = Expr<'a>>,
    ) -> impl Iterator<Item = Expr<'a>> {
        self.search(roots.into_iter().collect(), Expr::children)
    }

    /// All that a value is computed from. A function gives only what it returns.
    pub fn inputs(&self, value: Expr<'a>) -> impl Iterator<Item = Expr<'a>> {
        self.search(vec![value], |expr| match expr.node.kind() {
            "function_definition" => {
                expr.descendants().filter(|part| part.is("return_statement")).collect()
            }
            "class_definition" => Vec::new(),
            "call" if listed("len int float bool", expr.name()) => Vec::new(),
            _ => expr.children(),
        })
    }

    fn search(
        &self,
        mut left: Vec<Expr<'a>>,
        parts: fn(Expr<'a>) -> Vec<Expr<'a>>,
    ) -> impl Iterator<Item = Expr<'a>> {
        let (mut seen, most) = (HashSet::new(), MAX_VISITS * left.len());
        let next = move || {
            let expr = std::iter::from_fn(|| left.pop()).find(|&expr| seen.insert(expr))?;
            left.extend(self.attached_to(expr));
            match self.origin(expr).or_else(|| element_of(expr)) {
                Some(origin) => left.push(origin),
                None if expr.text() == "self.agents" => left.extend(crew_agents(expr)),
                None => left.extend(parts(expr)),
            }
            Some(expr)
        };
        std::iter::from_fn(next).take(most)
    }

    fn origin(&self, expr: Expr<'a>) -> Option<Expr<'a>> {
        self.variable(expr).or_else(|| self.method(expr))
    }

    fn variable(&self, expr: Expr<'a>) -> Option<Expr<'a>> {
        match expr.node.kind() {
            "await" | "parenthesized_expression" => expr.children().pop(),
            "identifier" | "attribute" => match expr.target() {
                Some(target) => assigned(target),
                None => self.imported(expr.module, expr.name()),
            },
            _ => None,
        }
    }

    /// The definition of `self.m`, `Class.m` or `Class().m`.
    fn method(&self, expr: Expr<'a>) -> Option<Expr<'a>> {
        let object = expr.field("object")?;
        let follow = |e| successors(Some(e), |&e| self.variable(e)).take(MAX_HOPS).last();
        let class = match follow(object)? {
            _ if object.text() == "self" => expr.within("class_definition")?,
            made => follow(made.field("function").unwrap_or(made))?,
        };
        methods(class).find(|method| method.word() == expr.word())
    }

    fn imported(&self, mut from: &'a Module<'a>, mut name: &'a str) -> Option<Expr<'a>> {
        // A package may pass on a name that it imported itself.
        for _ in 0..MAX_HOPS {
            let (path, item) = name.trim_start_matches('.').rsplit_once('.')?;
            from = self.module(from, &path.split('.').collect::<Vec<_>>())?;
            match from.globals.get(item)? {
                (_, Some(target)) => return assigned(Expr::at(from, *target)?),
                (value, None) => name = value.name(),
            }
        }
        None
    }

    /// The nearest module of that name, in a folder above the importer or in its `src`.
    fn module(&self, from: &Module, wanted: &[&'a str]) -> Option<&'a Module<'a>> {
        let depth = |module: &'a Module<'a>| {
            let root = importable(module).strip_suffix(wanted)?;
            let near = from.path.starts_with(root.strip_suffix(&["src"]).unwrap_or(root));
            (near && module.position != from.position).then_some((root.len(), module))
        };
        let named = self.by_name.get(wanted.last()?)?.iter().copied();
        named.filter_map(depth).max_by_key(|(depth, _)| *depth).map(|(_, module)| module)
    }
}

fn importable<'a>(module: &'a Module<'a>) -> &'a [&'a str] {
    module.path.strip_suffix(&["__init__"]).unwrap_or(&module.path)
}

/// What was assigned at a target. A parameter or a loop's variable has nothing.
fn assigned(target: Expr) -> Option<Expr> {
    let statement = target.parent()?;
    match statement.node.kind() {
        "assignment" => statement.field("right"),
        "augmented_assignment" | "function_definition" | "class_definition" => Some(statement),
        "pattern_list" => {
            let right =
                statement.parent().filter(|outer| outer.is("assignment"))?.field("right")?;
            let (names, values) = (statement.children(), right.children());
            (right.is("expression_list tuple") && names.len() == values.len()).then_some(())?;
            names.into_iter().zip(values).find(|(name, _)| *name == target).map(|(_, value)| value)
        }
        "as_pattern_target" => statement.parent()?.children().first().copied(),
        _ => None,
    }
}

/// What a loop's variable, or one of several that are unpacked, is taken from.
fn element_of(variable: Expr) -> Option<Expr> {
    let mut around = successors(variable.target()?.parent(), |inner| inner.parent());
    let binder = around.find(|outer| !outer.is("pattern_list tuple_pattern"))?;
    binder.field("right").filter(|_| binder.is("for_statement for_in_clause assignment"))
}

fn methods(class: Expr) -> impl Iterator<Item = Expr> {
    let body = class.field("body").filter(|_| class.is("class_definition"));
    let members = body.into_iter().flat_map(Expr::children);
    let members = members.map(|member| member.field("definition").unwrap_or(member));
    members.filter(|member| member.is("function_definition"))
}

/// CrewAI fills `self.agents` from the methods that are marked `@agent`.
fn crew_agents(expr: Expr) -> impl Iterator<Item = Expr> {
    let all = expr.within("class_definition").into_iter().flat_map(methods);
    all.filter(|method| method.decorators().iter().any(|mark| mark.word() == "agent"))
}

/// The function in `@agent.register()` or in `agent.register()(function)`.
pub fn registered(call: Expr) -> Vec<Expr> {
    match call.parent() {
        Some(outer) if outer.is("call") => outer.arguments(),
        outer => Vec::from_iter(outer.and_then(|mark| mark.parent()?.field("definition"))),
    }
}
