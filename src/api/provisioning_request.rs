//! The ProvisioningRequest resource.
