//! The `muster` binary against a real etcd, kube-apiserver and kube-controller-manager.

mod demo;
