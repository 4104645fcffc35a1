- id: warplock
  name: warplock
  description: Finds deadlocks in the CUDA kernels that a commit changes
  # Only the compile database knows which files are built as CUDA, so warplock does the choosing.
  entry: warplock check --only-cuda
  language: python
  types: [text]
  # It runs in parallel by itself, and must see a header together with the sources that include it.
  require_serial: true
