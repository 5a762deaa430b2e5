//! The engine, driven by hand.

mod asking;
mod barrier;
mod bookings;
mod claims;
mod cloud;
mod derived;
mod gangs;
mod histories;
mod limits;
mod market;
mod market_histories;
mod orders;
mod peers;
mod preemption;
mod races;
mod reservations;
mod roles;
mod runs;
mod scale_down;
mod starts;
mod storage;
mod topology;
mod victims;
mod volumes;
mod waking;
mod world;
