# One rule three ways, each under a scheduler name of its own. Start examples/plugins/extender.rs, then:
# cargo run --example scheduler -- run --config examples/plugins/config.yaml \
#   --scheduler-name rust --scheduler-name wasm --scheduler-name extender
profiles:
- schedulerName: rust
  plugins:
  - {name: same-digit, weight: 10}
- schedulerName: wasm
  plugins:
  - name: same-digit
    weight: 10
    wasm: {file: same_digit.wat}
- schedulerName: extender
  plugins:
  - name: same-digit
    weight: 10
    extender:
      urlPrefix: http://127.0.0.1:8888
      filterVerb: filter
      prioritizeVerb: prioritize
      nodeCacheCapable: true
