//! The NodeGroup resource.
