;; A pod whose name ends in a digit prefers the nodes whose names end in the same, and stays off spares.
;; Muster loads this text as it is.
(module
  ;; The first page has the constants and, from 1024, the answers. The input follows it.
  (memory (export "memory") 1)
  (data (i32.const 0) "\12\00\00\00pod.name node.name")
  (data (i32.const 32) "\13\00\00\00node(s) were spares")
  (data (i32.const 64) "\ff\ff\ff\ff")
  (global $reads i32 (i32.const 0))
  (global $refusal i32 (i32.const 32))
  (global $absent i32 (i32.const 64))
  (global $answer i32 (i32.const 1024))

  (func (export "muster_abi") (result i32) (i32.const 1))

  (func (export "muster_reads") (result i32) (global.get $reads))

  (func (export "muster_buffer") (param $bytes i32) (result i32)
    (local $lacking i32)
    (local.set $lacking
      (i32.sub (i32.add (i32.shr_u (local.get $bytes) (i32.const 16)) (i32.const 2)) (memory.size)))
    (if (i32.gt_s (local.get $lacking) (i32.const 0))
      (then (drop (memory.grow (local.get $lacking)))))
    (i32.const 65536))

  ;; The address after a value. Names and classes are never absent.
  (func $after (param $value i32) (result i32)
    (i32.add (i32.add (local.get $value) (i32.const 4)) (i32.load (local.get $value))))

  ;; For an empty value this is a byte of its length, which is no digit.
  (func $last (param $value i32) (result i32)
    (i32.load8_u (i32.sub (call $after (local.get $value)) (i32.const 1))))

  (func $is_spare (param $name i32) (result i32)
    (if (result i32) (i32.lt_u (i32.load (local.get $name)) (i32.const 5))
      (then (i32.const 0))
      (else
        (i32.and
          (i32.eq (i32.load offset=4 (local.get $name)) (i32.const 0x72617073)) ;; "spar"
          (i32.eq (i32.load8_u offset=8 (local.get $name)) (i32.const 0x65)))))) ;; "e"

  (func (export "muster_classify") (param $name i32) (param $one i32) (result i32)
    (if (i32.gt_u (i32.sub (call $last (local.get $name)) (i32.const 48)) (i32.const 9))
      (then (return (global.get $absent))))
    (i32.store (global.get $answer) (i32.const 1))
    (i32.store8 offset=4 (global.get $answer) (call $last (local.get $name)))
    (global.get $answer))

  (func (export "muster_filter") (param $at i32) (param $nodes i32) (result i32)
    (local $out i32)
    (local.set $out (global.get $answer))
    (loop $next
      (local.set $at (call $after (local.get $at)))
      (if (call $is_spare (local.get $at))
        (then
          (memory.copy (local.get $out) (global.get $refusal) (i32.const 23))
          (local.set $out (call $after (local.get $out))))
        (else
          (i32.store (local.get $out) (i32.const -1))
          (local.set $out (i32.add (local.get $out) (i32.const 4)))))
      (br_if $next (local.tee $nodes (i32.sub (local.get $nodes) (i32.const 1)))))
    (global.get $answer))

  (func (export "muster_score") (param $at i32) (param $nodes i32) (result i32)
    (local $digit i32) (local $out i32)
    (local.set $digit (call $last (local.get $at)))
    (local.set $out (global.get $answer))
    (loop $next
      (local.set $at (call $after (local.get $at)))
      (i32.store (local.get $out)
        (i32.mul (i32.const 100) (i32.eq (call $last (local.get $at)) (local.get $digit))))
      (local.set $out (i32.add (local.get $out) (i32.const 4)))
      (br_if $next (local.tee $nodes (i32.sub (local.get $nodes) (i32.const 1)))))
    (global.get $answer))

  ;; The share of the members that get such a node.
  (func (export "muster_score_placement") (param $at i32) (param $nodes i32) (result i32)
    (local $digit i32) (local $proposed i32) (local $matching i32) (local $name i32)
    (if (i32.eqz (local.get $nodes)) (then (return (i32.const 0))))
    (local.set $digit (call $last (local.get $at)))
    (local.set $at (call $after (local.get $at)))
    (local.set $proposed (i32.load offset=4 (local.get $at)))
    (local.set $at (i32.add (local.get $at) (i32.const 16)))
    (loop $next
      (local.set $name (i32.add (local.get $at) (i32.const 4)))
      (if (i32.eq (call $last (local.get $name)) (local.get $digit))
        (then (local.set $matching (i32.add (local.get $matching) (i32.load (local.get $at))))))
      (local.set $at (call $after (local.get $name)))
      (br_if $next (local.tee $nodes (i32.sub (local.get $nodes) (i32.const 1)))))
    (i32.div_u (i32.mul (local.get $matching) (i32.const 100)) (local.get $proposed))))
