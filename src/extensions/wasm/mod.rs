//! Plugins in WebAssembly.

mod abi;
mod guest;
mod memo;

use std::num::{NonZeroU16, NonZeroU64};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Deserialize;
use serde_json::Value;
use wasmi::{CompilationMode, Engine, Module};

use self::abi::Reads;
use self::guest::{Guest, Hook, Runner};
use self::memo::Memo;
use crate::model::{Class, Name, NodeSpec, NodeView};
use crate::planner::{Extension, Placement, PodFacts, TOP_SCORE};

/// The most nodes in one call.
const BATCH: usize = 256;

/// How much fuel makes one of the planner's steps.
const FUEL_PER_STEP: u64 = 50;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    file: PathBuf,
    /// For each call.
    #[serde(default = "default_fuel")]
    fuel: NonZeroU64,
    #[serde(rename = "memoryMiB", default = "default_memory")]
    memory_mib: NonZeroU16,
}

fn default_fuel() -> NonZeroU64 {
    const { NonZeroU64::new(1_000_000).unwrap() }
}

fn default_memory() -> NonZeroU16 {
    const { NonZeroU16::new(16).unwrap() }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] std::io::Error),
    #[error("{} is no WebAssembly that Muster can run: {}", .0.display(), .1)]
    Invalid(PathBuf, String),
    #[error("it imports {0}, and a guest may import nothing")]
    Import(String),
    #[error("it exports none of muster_filter, muster_score and muster_score_placement")]
    NoHook,
    #[error("it has args, and does not export muster_configure")]
    UnusedArgs,
    #[error(transparent)]
    Start(Fault),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is written for version {0} of the ABI, and Muster has version {v}", v = abi::VERSION)]
    Version(u32),
    #[error("its export {0} is missing, or of the wrong type")]
    Export(&'static str),
    #[error("it reads {0:?}, which is no field of the ABI")]
    UnknownRead(String),
    #[error("it refuses its args: {0}")]
    Args(String),
    #[error("it ran out of fuel")]
    OutOfFuel,
    #[error("it grew past its memoryMiB")]
    OutOfMemory,
    #[error("it trapped: {0}")]
    Trap(String),
    #[error("it gave an address outside its memory")]
    OutOfBounds,
    #[error("it gave a value of {0} bytes, and {1} is the most")]
    TooLong(u32, usize),
    #[error("it gave text that is not UTF-8")]
    NotText,
    #[error("it gave the score {0}, and {TOP_SCORE} is the highest")]
    Score(u32),
}

pub struct Wasm {
    reads: Reads,
    classifies: bool,
    filters: bool,
    scores: bool,
    scores_placements: bool,
    /// The runner's, to be read without waiting for it.
    fuel_used: Arc<AtomicU64>,
    state: Mutex<State>,
}

struct State {
    runner: Runner,
    refusals: Memo<Option<Name>>,
    scores: Memo<u32>,
}

impl Wasm {
    pub fn load(config: &Config, args: &Value, directory: &Path) -> Result<Self, LoadError> {
        let path = directory.join(&config.file);
        let bytes = std::fs::read(&path).map_err(|error| LoadError::Read(path.clone(), error))?;
        let mut settings = wasmi::Config::default();
        // Compiling lazily would charge the first call for it.
        (settings.consume_fuel(true)).compilation_mode(CompilationMode::Eager);
        let module = Module::new(&Engine::new(&settings), bytes);
        let module = module.map_err(|error| LoadError::Invalid(path, error.to_string()))?;
        if let Some(import) = module.imports().next() {
            return Err(LoadError::Import(format!(
                "{}.{}",
                import.module(),
                import.name()
            )));
        }
        let has_args = !args.is_null();
        let args = args.to_string();
        let mut guest = Guest::start(&module, config, &args).map_err(LoadError::Start)?;
        let [filters, scores, scores_placements] =
            [Hook::Filter, Hook::Score, Hook::ScorePlacement].map(|hook| hook.is_in(&module));
        if !(filters || scores || scores_placements) {
            return Err(LoadError::NoHook);
        }
        if has_args && !Hook::Configure.is_in(&module) {
            return Err(LoadError::UnusedArgs);
        }
        let fuel_used = Arc::<AtomicU64>::default();
        Ok(Self {
            fuel_used: fuel_used.clone(),
            reads: guest.reads().map_err(LoadError::Start)?,
            classifies: Hook::Classify.is_in(&module),
            filters,
            scores,
            scores_placements,
            state: Mutex::new(State {
                runner: Runner {
                    module,
                    config: config.clone(),
                    args,
                    guest: Some(guest),
                    fuel_used,
                },
                refusals: Memo::default(),
                scores: Memo::default(),
            }),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Extension for Wasm {
    fn classify(&self, pod: PodFacts<'_>) -> Result<Option<Class>, String> {
        let mut input = Vec::new();
        self.reads.put_pod(&mut input, pod);
        if !self.classifies {
            return Ok(Some(input.into()));
        }
        self.state().runner.run(|guest| {
            let address = guest.call(Hook::Classify, &input, 1)?;
            Ok(guest.answer(address).value()?.map(Class::from))
        })
    }

    fn prepare(
        &self,
        class: &Class,
        nodes: &mut dyn Iterator<Item = NodeView<'_>>,
        will_score: bool,
    ) -> Result<(), String> {
        let (mut nodes, state) = (Vec::from_iter(nodes), &mut *self.state());
        if self.filters {
            let specs = nodes.iter().map(|node| (node.spec, None));
            (state.refusals).learn(&mut state.runner, &self.reads, class, specs)?;
            nodes.retain(|node| {
                state.refusals.get(&self.reads, class, (node.spec, None)) == Some(None)
            });
        }
        if self.scores && will_score {
            let real = nodes.iter().filter(|node| node.spec.lifecycle.is_real());
            let used = real.map(|node| (node.spec, Some(&node.usage.requested)));
            (state.scores).learn(&mut state.runner, &self.reads, class, used)?;
        }
        Ok(())
    }

    fn steps_taken(&self) -> u64 {
        self.fuel_used.load(Ordering::Relaxed) / FUEL_PER_STEP
    }

    fn filter(&self, class: &Class, node: &NodeSpec) -> Result<Option<Name>, String> {
        if !self.filters {
            return Ok(None);
        }
        let state = &mut *self.state();
        (state.refusals).ask(&mut state.runner, &self.reads, class, (node, None))
    }

    fn score(&self, class: &Class, node: NodeView<'_>) -> Result<u32, String> {
        if !self.scores {
            return Ok(0);
        }
        let (state, node) = (&mut *self.state(), (node.spec, Some(&node.usage.requested)));
        state
            .scores
            .ask(&mut state.runner, &self.reads, class, node)
    }

    fn score_placement(
        &self,
        class: &Class,
        placement: &Placement,
        nodes: &[(&NodeSpec, u32)],
    ) -> Result<u32, String> {
        if !self.scores_placements {
            return Ok(0);
        }
        let mut input = Vec::new();
        abi::put_value(&mut input, class);
        let Placement {
            scheduled,
            proposed,
            left_out,
            room_left,
        } = *placement;
        for count in [scheduled, proposed, left_out, room_left] {
            abi::put_number(&mut input, count);
        }
        for (node, members) in nodes {
            abi::put_number(&mut input, *members);
            self.reads.put_node(&mut input, node, None);
        }
        let call = |guest: &mut Guest| guest.call(Hook::ScorePlacement, &input, nodes.len());
        self.state().runner.run(call)
    }
}
