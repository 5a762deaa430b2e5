//! Asks a guest about nodes in batches, and never twice about the same.

use super::abi::{self, Answer, Reads};
use super::guest::{Hook, Runner};
use super::{BATCH, Fault};
use crate::model::{Class, Map, Name, NodeSpec, OrderedSet, Resources};
use crate::planner::{TOP_SCORE, tidy};

/// About how much is remembered for one hook, before all of it is forgotten.
const MAX_MEMO_BYTES: usize = 16 << 20;
/// What an entry takes besides its key, a refusal's text too.
const ENTRY_BYTES: usize = 128;

/// A hook's answers, by all that it was given: a class, and then one node.
#[derive(Default)]
pub struct Memo<T> {
    answers: Map<Box<[u8]>, T>,
    bytes: usize,
    key: Vec<u8>,
}

/// What a hook says of each node of a batch.
pub trait Reply: Clone + Default {
    const HOOK: Hook;

    fn read(answer: &mut Answer<'_>) -> Result<Self, Fault>;
}

impl Reply for Option<Name> {
    const HOOK: Hook = Hook::Filter;

    fn read(answer: &mut Answer<'_>) -> Result<Self, Fault> {
        Ok(answer.text()?.map(tidy))
    }
}

impl Reply for u32 {
    const HOOK: Hook = Hook::Score;

    fn read(answer: &mut Answer<'_>) -> Result<Self, Fault> {
        match answer.number()? {
            score @ ..=TOP_SCORE => Ok(score),
            score => Err(Fault::Score(score)),
        }
    }
}

type Seen<'a> = (&'a NodeSpec, Option<&'a Resources>);

impl<T: Reply> Memo<T> {
    pub fn get(&mut self, reads: &Reads, class: &Class, (node, requested): Seen<'_>) -> Option<T> {
        self.key.clear();
        abi::put_value(&mut self.key, class);
        reads.put_node(&mut self.key, node, requested);
        self.answers.get(self.key.as_slice()).cloned()
    }

    pub fn ask(
        &mut self,
        runner: &mut Runner,
        reads: &Reads,
        class: &Class,
        node: Seen<'_>,
    ) -> Result<T, String> {
        if let Some(known) = self.get(reads, class, node) {
            return Ok(known);
        }
        self.learn(runner, reads, class, [node].into_iter())?;
        Ok(self.get(reads, class, node).unwrap_or_default())
    }

    /// Asks the guest about the nodes that are unlike any that it has been asked about.
    pub fn learn<'a>(
        &mut self,
        runner: &mut Runner,
        reads: &Reads,
        class: &Class,
        nodes: impl Iterator<Item = Seen<'a>>,
    ) -> Result<(), String> {
        if self.bytes > MAX_MEMO_BYTES {
            *self = Self::default();
        }
        let mut unknown = OrderedSet::<Box<[u8]>>::default();
        for node in nodes {
            if self.get(reads, class, node).is_none() {
                unknown.insert(self.key.as_slice().into());
            }
        }
        for batch in Vec::from_iter(unknown).chunks_mut(BATCH) {
            let mut input = Vec::new();
            abi::put_value(&mut input, class);
            let node_begins = input.len();
            batch
                .iter()
                .for_each(|key| input.extend(&key[node_begins..]));
            let replies: Vec<T> = runner.run(|guest| {
                let address = guest.call(T::HOOK, &input, batch.len())?;
                let mut answer = guest.answer(address);
                batch.iter().map(|_| T::read(&mut answer)).collect()
            })?;
            for (key, reply) in batch.iter_mut().zip(replies) {
                self.bytes += key.len() + ENTRY_BYTES;
                self.answers.insert(std::mem::take(key), reply);
            }
        }
        Ok(())
    }
}
