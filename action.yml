name: cuship
description: Lints CUDA build directories and packages, prunes container images, and leaves cuship on the PATH
inputs:
  paths:
    description: What to check, as globs with spaces between. Leave it empty to check nothing.
    default: ""
  options:
    description: Further flags for cuship check, with spaces between
    default: ""
  image:
    description: An image to prune, such as docker://HOST/NAME:TAG
    default: ""
  output:
    description: Where the pruned image goes
    default: ""
  prune-options:
    description: Flags for cuship prune, with spaces between, such as --gpu H100 --layer-cache DIR
    default: ""
outputs:
  digest:
    description: The digest of the pruned image
    value: ${{ steps.prune.outputs.digest }}
runs:
  using: composite
  steps:
    - name: Install cuship
      shell: bash
      run: |
        command -v cuship && exit
        cargo install --locked --path "$GITHUB_ACTION_PATH/crates/cuship" --root "$RUNNER_TEMP/cuship"
        echo "$RUNNER_TEMP/cuship/bin" >> "$GITHUB_PATH"
    - name: Prune
      id: prune
      if: inputs.image != ''
      shell: bash
      # Through the environment, so that the shell splits the inputs and never runs them.
      env:
        IMAGE: ${{ inputs.image }}
        OUTPUT: ${{ inputs.output }}
        OPTIONS: ${{ inputs.prune-options }}
      run: set -f; cuship prune $OPTIONS --digest-file "$RUNNER_TEMP/digest" -o "$OUTPUT" -- "$IMAGE"; echo "digest=$(cat "$RUNNER_TEMP/digest")" >> "$GITHUB_OUTPUT"
    - name: Check
      if: inputs.paths != ''
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        OPTIONS: ${{ inputs.options }}
      run: shopt -s globstar; cuship check --format github $OPTIONS -- $PATHS
