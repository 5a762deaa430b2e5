//! Device selectors.
