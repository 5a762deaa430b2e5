//! The engine, driven by hand.

mod asking;
mod barrier;
mod bookings;
mod claims;
mod cloud;
mod derived;
mod gangs;
mod limits;
mod market;
mod orders;
mod peers;
mod preemption;
mod races;
mod reservations;
mod roles;
mod runs;
mod scale_down;
mod simulation;
mod starts;
mod storage;
mod topology;
mod victims;
mod volumes;
mod waking;
mod world;
