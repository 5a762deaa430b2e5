//! Keeps the counts that pod affinity and topology spread go by.
//!
//! An `AffinityRule` turns a shape into clauses, and each clause has a counter here. The counts are a
//! cache that follows the cluster's journal, as rankings do, so trials need not undo them.

mod cache;
mod counter;
mod counts;
mod partition;
mod shortlist;

pub use cache::AffinityCache;
pub use counter::Counter;
pub use counts::DomainCounts;
pub use partition::DomainId;
