scoring:
  strategy: LeastAllocated
  packGpus: true
