//! The engine, driven by hand.

mod gangs;
mod histories;
mod runs;
mod starts;
mod waking;
mod world;
