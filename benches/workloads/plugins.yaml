cases:
- name: plugins-none
  about: 5,000 pods on 500 nodes, without a plugin
  plugins: []
- name: plugins-rust
  about: The same, with the example rule in Rust
  plugins: [rust]
  targets: {rateOf: {case: plugins-none, share: 0.98}}
- name: plugins-wasm
  about: The same, with the example rule in WebAssembly
  plugins: [wasm]
  targets: {rateOf: {case: plugins-none, share: 0.9}}
- name: plugins-extender
  about: The same, with the example rule as an HTTP extender
  plugins: [extender]
  targets: {kubeSchedulerRate: 1, rateOf: {case: plugins-none}}
- name: plugins-all
  about: The same, with all three
  plugins: [rust, wasm, extender]
  targets: {rateOf: {case: plugins-none}}

ops:
- {op: createNodes, count: 500}
- {op: createPods, name: pod, count: 5000}
- op: startScheduler
- {op: wait, until: bound}
