name: warplock
description: Finds deadlocks in CUDA kernels. Needs no GPU, and installs a CUDA toolkit if the runner has none.
inputs:
  arguments:
    description: Paths and options for `warplock check`, separated by white space
    default: ""
  format:
    description: github for annotations, or sarif for code scanning
    default: github
  output:
    description: A file for the report, in place of the log
    default: ""
  wheel:
    description: The path or URL of a wheel of warplock, which saves building it
    default: ""
runs:
  using: composite
  steps:
    - name: Install warplock
      shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
      run: python3 -m venv "$RUNNER_TEMP/warplock" && "$RUNNER_TEMP/warplock/bin/pip" install -- "${WHEEL:-$GITHUB_ACTION_PATH}"
    - name: Check
      shell: bash
      # Inputs go through the environment, so that the shell never reads them as code.
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        FORMAT: ${{ inputs.format }}
        OUTPUT: ${{ inputs.output }}
      run: |
        read -r -d '' -a arguments <<< "$ARGUMENTS" || true
        # On a push to the branch that --changed-since names, nothing differs from it: check everything.
        for i in "${!arguments[@]}"; do
          case "${arguments[i]-}" in
            --changed-since) last=$((i + 1)) ;;
            --changed-since=*) last=$i ;;
            *) continue ;;
          esac
          revision="${arguments[last]-}"
          if git merge-base --is-ancestor --end-of-options HEAD "${revision#--changed-since=}" 2> /dev/null; then
            unset "arguments[$i]" "arguments[$last]"
          fi
        done
        if [ -n "$OUTPUT" ]; then exec > "$OUTPUT"; fi
        "$RUNNER_TEMP/warplock/bin/warplock" check --install-toolkit --format "$FORMAT" "${arguments[@]}"
