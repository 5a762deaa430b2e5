//! One instance of a module, within its limits. It is linked to nothing, so it can do no I/O.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wasmi::{
    Instance, Linker, Memory, Module, Store, StoreLimits, StoreLimitsBuilder, TrapCode, TypedFunc,
    WasmParams,
};

use super::abi::{self, Answer, Reads};
use super::{Config, Fault};

const MAX_TABLE_ELEMENTS: usize = 1 << 16;

/// The exports that a guest may leave out. Each takes the address of its input and a count.
#[derive(Clone, Copy)]
pub enum Hook {
    Configure,
    Classify,
    Filter,
    Score,
    ScorePlacement,
}

impl Hook {
    const NAMES: [&str; 5] = [
        "muster_configure",
        "muster_classify",
        "muster_filter",
        "muster_score",
        "muster_score_placement",
    ];

    pub fn is_in(self, module: &Module) -> bool {
        module.get_export(Self::NAMES[self as usize]).is_some()
    }
}

/// Keeps a guest running.
pub struct Runner {
    pub module: Module,
    pub config: Config,
    pub args: String,
    /// `None` after a fault, which may have left its memory in any state.
    pub guest: Option<Guest>,
    /// By all its guests so far.
    pub fuel_used: Arc<AtomicU64>,
}

impl Runner {
    pub fn run<T>(
        &mut self,
        work: impl FnOnce(&mut Guest) -> Result<T, Fault>,
    ) -> Result<T, String> {
        let fresh = || Guest::start(&self.module, &self.config, &self.args);
        let guest = match &mut self.guest {
            Some(guest) => guest,
            none => none.insert(fresh().map_err(|fault| fault.to_string())?),
        };
        let outcome = work(guest);
        let used = guest
            .granted
            .saturating_sub(guest.store.get_fuel().unwrap_or(0));
        self.fuel_used.fetch_add(used, Ordering::Relaxed);
        outcome.map_err(|fault| {
            self.guest = None;
            fault.to_string()
        })
    }
}

pub struct Guest {
    store: Store<StoreLimits>,
    instance: Instance,
    memory: Memory,
    buffer: TypedFunc<u32, u32>,
    hooks: Vec<Option<TypedFunc<(u32, u32), u32>>>,
    fuel: u64,
    /// The fuel that the latest call began with.
    granted: u64,
}

impl Guest {
    /// `args` are JSON.
    pub fn start(module: &Module, config: &Config, args: &str) -> Result<Self, Fault> {
        let limits = StoreLimitsBuilder::new()
            .memory_size(usize::from(config.memory_mib.get()) << 20)
            .memories(1)
            .table_elements(MAX_TABLE_ELEMENTS)
            .tables(1)
            .trap_on_grow_failure(true);
        let (mut store, fuel) = (
            Store::new(module.engine(), limits.build()),
            config.fuel.get(),
        );
        store.limiter(|limits| limits);
        store.set_fuel(fuel).map_err(trapped)?;
        let instance = Linker::new(module.engine()).instantiate_and_start(&mut store, module);
        let instance = instance.map_err(trapped)?;
        // Before anything else, since another version may have other exports.
        let version = export(&store, instance, "muster_abi")?.call(&mut store, ());
        match version.map_err(trapped)? {
            abi::VERSION => {}
            other => return Err(Fault::Version(other)),
        }
        let hook = |name| {
            let is_there = module.get_export(name).is_some();
            is_there.then(|| export(&store, instance, name)).transpose()
        };
        let mut guest = Self {
            hooks: Hook::NAMES
                .into_iter()
                .map(hook)
                .collect::<Result<_, _>>()?,
            buffer: export(&store, instance, "muster_buffer")?,
            memory: (instance.get_memory(&store, "memory")).ok_or(Fault::Export("memory"))?,
            store,
            instance,
            fuel,
            granted: fuel,
        };
        if Hook::Configure.is_in(module) {
            let mut input = Vec::new();
            abi::put_value(&mut input, args.as_bytes());
            let address = guest.call(Hook::Configure, &input, 1)?;
            if let Some(why) = guest.answer(address).text()? {
                return Err(Fault::Args(why.into()));
            }
        }
        Ok(guest)
    }

    pub fn reads(&mut self) -> Result<Reads, Fault> {
        let reads = export(&self.store, self.instance, "muster_reads")?;
        let address = reads.call(&mut self.store, ()).map_err(trapped)?;
        Reads::parse(self.answer(address).text()?.unwrap_or_default())
    }

    pub fn call(&mut self, hook: Hook, input: &[u8], count: usize) -> Result<u32, Fault> {
        let function =
            self.hooks[hook as usize].ok_or(Fault::Export(Hook::NAMES[hook as usize]))?;
        // A placement cannot be split, and may have more nodes than a batch.
        let batches = count.div_ceil(super::BATCH).max(1) as u64;
        self.granted = self.fuel.saturating_mul(batches);
        let store = &mut self.store;
        store.set_fuel(self.granted).map_err(trapped)?;
        let address = (self.buffer.call(&mut *store, input.len() as u32)).map_err(trapped)?;
        let written = self.memory.write(&mut *store, address as usize, input);
        written.map_err(|_| Fault::OutOfBounds)?;
        function
            .call(store, (address, count as u32))
            .map_err(trapped)
    }

    pub fn answer(&self, address: u32) -> Answer<'_> {
        let memory = self.memory.data(&self.store);
        Answer(memory.get(address as usize..).unwrap_or_default())
    }
}

fn export<P: WasmParams>(
    store: &Store<StoreLimits>,
    instance: Instance,
    name: &'static str,
) -> Result<TypedFunc<P, u32>, Fault> {
    (instance.get_typed_func(store, name)).map_err(|_| Fault::Export(name))
}

fn trapped(error: wasmi::Error) -> Fault {
    match error.as_trap_code() {
        Some(TrapCode::OutOfFuel) => Fault::OutOfFuel,
        Some(TrapCode::GrowthOperationLimited) => Fault::OutOfMemory,
        _ => Fault::Trap(error.to_string()),
    }
}
