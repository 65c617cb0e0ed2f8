//! A Python app whose agents have tools of their own. Its policy is drafted from the app itself.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use regex::Regex;
use walkdir::{DirEntry, WalkDir};

const MAX_ENTRIES: usize = 2000;
const MAX_DEPTH: usize = 4;
/// Imports and dependencies stand near the top of a file.
const MAX_BYTES: u64 = 32 << 10;

/// A framework's name, its adapter, its modules, and its packages.
const FRAMEWORKS: [(&str, &str, &str, &str); 6] = [
    ("CrewAI", "crewai", "crewai", "crewai"),
    ("LangGraph", "langgraph", r"langgraph\w*|langchain|deepagents", "langgraph|langchain"),
    ("the OpenAI Agents SDK", "openai_agents", r"agents import [^#]*\bRunner", "openai-agents"),
    ("AutoGen", "autogen", "autogen_agentchat", "autogen-agentchat"),
    ("AG2", "ag2", "ag2", "ag2"),
    ("Agent Framework", "agent_framework", "agent_framework", "agent-framework(-core)?"),
];

pub struct Framework {
    name: &'static str,
    adapter: &'static str,
    /// The file that names it, from the project's folder.
    file: PathBuf,
}

impl Framework {
    /// The one that is named nearest to the top of the project.
    pub fn of(project: &Path) -> Option<Self> {
        let patterns = FRAMEWORKS.map(|(name, adapter, modules, packages)| {
            let import = Regex::new(&format!(r"(?m)^\s*(from|import) ({modules})\b"));
            let dependency = Regex::new(&format!(r#"(?m)(^|["'])({packages})($|[^\w-])"#));
            (name, adapter, import, dependency)
        });
        let entries = WalkDir::new(project)
            .max_depth(MAX_DEPTH)
            .sort_by_key(|entry| (entry.file_type().is_dir(), entry.file_name().to_owned()));
        let entries = entries.into_iter().filter_entry(|it| it.depth() == 0 || is_own(it));
        let mut files = entries.take(MAX_ENTRIES).flatten().filter(|it| it.file_type().is_file());
        files.find_map(|entry| {
            let name = entry.file_name().to_str()?;
            let is_code = name.ends_with(".py");
            let lists = ["pyproject.toml", "requirements.txt", "Pipfile"].contains(&name);
            let text = (is_code || lists).then(|| start_of(entry.path()))??;
            let &(name, adapter, ..) = patterns.iter().find(|(.., import, dependency)| {
                let pattern = if is_code { import } else { dependency };
                pattern.as_ref().is_ok_and(|pattern| pattern.is_match(&text))
            })?;
            Some(Self { name, adapter, file: entry.path().strip_prefix(project).ok()?.into() })
        })
    }

    pub fn steps(&self) -> Vec<String> {
        let Self { name, adapter, file } = self;
        let steps = format!(
            "Leastwise can draft a policy from the app's own agents and tools:

  1. Guard the agents, and draft a policy from them once:
       import leastwise
       from leastwise.adapters.{adapter} import protect

       protect(app)  # your outermost graph, crew, team or agent
       leastwise.draft(\"leastwise.toml\")
  2. Run the app on inputs that you trust. Its calls go ahead, and each verdict is recorded:
       with leastwise.start(\"leastwise.toml\", observe=True) as runtime:
           with runtime.team(\"team\", request=request):
               ...  # run the app as you do now
  3. Turn those runs into a policy:
       leastwise learn --all
  4. Take out `observe=True`, and the policy is enforced.

`leastwise review .` lists the tools that have effects."
        );
        let found = format!("This project uses {name} ({}).", file.display());
        [found].into_iter().chain(steps.lines().map(String::from)).collect()
    }
}

/// Not hidden, and not where packages are installed.
fn is_own(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    !name.starts_with('.')
        && !["node_modules", "site-packages"].contains(&&*name)
        && !entry.path().join("pyvenv.cfg").exists()
}

fn start_of(file: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(file).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
