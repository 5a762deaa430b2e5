//! Dynamic resource allocation: what drivers publish, what pods claim, and who has what.

mod claim;
mod device;
mod inventory;
mod need;
mod pool;

pub use claim::{
    AllocatedConfig, AllocatedDevice, Allocation, Attachment, Claim, ClaimConfig, ClaimSource,
    ClaimSpec, Count, DeviceClass, DeviceConstraint, DeviceOption, DeviceRequest, ExtendedRequest,
    PodClaim,
};
pub use device::{
    Attribute, Capacity, CapacityPolicy, Counter, Device, DeviceFacts, DeviceKey, NodeResource,
    Reach, Slice, TaintRule,
};
pub use inventory::Inventory;
pub use need::{Grant, Need, Pick, node_footprint};
pub use pool::{DeviceUse, Draw, Pool, PoolKey};
