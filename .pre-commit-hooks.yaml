- id: warplock
  name: warplock
  description: Finds deadlocks in the CUDA kernels that a commit changes
  entry: warplock check
  language: rust
  files: '(?i)\.(cu|cuh|h|hpp|hh|hxx|inl|ptx)$'
  # It runs in parallel by itself, and must see a header together with the sources that include it.
  require_serial: true
