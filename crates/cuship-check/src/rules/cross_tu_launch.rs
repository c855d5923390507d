use cuship_inventory::symbol;
use foldhash::HashMap;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "cross-tu-launch",
    summary: "without -rdc a kernel belongs to the unit that compiles it, and CUDA 13 does not link a template kernel from elsewhere",
    explanation: "\
One unit launches a kernel that another unit compiles, without `-rdc`. For a template this is an error:
CUDA 12 links it, and CUDA 13 does not. For any other kernel, and with clang, it is a warning, since it
works but nvcc does not support it. The rule needs objects or archives, because a link leaves no trace of it.

Launch the kernel where it is compiled, and give other units a host function:

```cpp
// scan.cu
template <typename T> __global__ void scan(T* values) { /* ... */ }
template <typename T> void launch_scan(T* values, cudaStream_t stream) {
  scan<<<1, 256, 0, stream>>>(values);
}
template void launch_scan<float>(float*, cudaStream_t);
```
",
    unpacks: true,
    check,
};

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    for (parts, libraries) in subject.programs() {
        if let Some(linked) = parts
            .iter()
            .find(|part| part.binary.file.format.is_linked())
        {
            if !linked.binary.coverage.is_empty() {
                findings.cannot_judge(
                    "a linked file does not show who launches a kernel; check its build directory",
                    Some(linked.binary.place()),
                );
            }
            continue;
        }
        // Where several units compile a kernel, one that is `-rdc` code makes the launch valid.
        let mut owners: HashMap<&str, CheckedObject> = HashMap::default();
        for &part in parts.iter().chain(&libraries) {
            for (&kernel, stub) in &part.host().stubs {
                let owner = owners
                    .entry(&part.binary.file.names[kernel as usize])
                    .or_insert(part);
                if stub.is_global && part.is_relocatable_code() {
                    *owner = part;
                }
            }
        }
        for caller in parts.iter().filter(|part| !part.is_relocatable_code()) {
            for kernel in &caller.host().undefined {
                let Some(owner) = owners.get(kernel.as_str()) else {
                    continue;
                };
                if owner.is_relocatable_code() {
                    continue;
                }
                let severity = if symbol::is_template(kernel) && !caller.host().is_from_clang {
                    Severity::Error
                } else {
                    Severity::Warning
                };
                let (caller, owner) = (caller.place(), owner.place());
                let source = owner
                    .source
                    .as_ref()
                    .or(owner.unit.as_ref())
                    .unwrap_or(&owner.file);
                let fix =
                    format!("add a host function that launches it to {source}, and call that");
                findings
                    .add(
                        severity,
                        vec![caller, owner.clone()],
                        Some(kernel),
                        format!("is launched here, but compiled in {owner}"),
                        fix,
                    )
                    .about_kernel();
            }
        }
    }
}
