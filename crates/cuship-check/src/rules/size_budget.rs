use cuship_inventory::{Input, Patterns};
use cuship_package::Container;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "size-budget",
    summary: "package indexes refuse large uploads, and every user downloads the excess",
    explanation: "\
A path that is checked, or a file inside it, is larger than its budget. A package counts as its download size,
and a file inside it as its installed size. `--max-size` gives every path one budget, and the settings give
budgets by pattern:

```toml
[check.size-budget]
\"*.whl\" = \"400MB\"
\"libfoo.so\" = \"250MiB\"
```

`cuship size` shows where the bytes are, and `cuship diff` what grew.
",
    unpacks: false,
    check,
};

/// The name and size of the input if it matches, or else of each file in it that does.
fn matching_sizes<'i>(input: &'i Input, patterns: &Patterns) -> Vec<(&'i str, u64)> {
    if patterns.matches(&input.path) {
        let path = input.path.trim_end_matches('/');
        let name = path.rsplit('/').next().unwrap_or_default();
        return vec![(name, input.size)];
    }
    if input.container == Container::File {
        return Vec::new();
    }
    input
        .files
        .iter()
        .filter(|file| patterns.matches(&file.name))
        .map(|file| (file.name.as_str(), file.size))
        .collect()
}

fn check(subject: &Subject, config: &Config, findings: &mut Findings) {
    if config.size_budgets.is_empty() {
        findings.cannot_judge(
            "no size is promised; give --max-size or set `size-budget`",
            None,
        );
    }
    for (patterns, budget) in &config.size_budgets {
        let mut matched = false;
        for package in subject.packages {
            let input = &package.input;
            let sizes = matching_sizes(input, patterns);
            matched |= !sizes.is_empty();
            for (name, size) in sizes.into_iter().filter(|(_, size)| size > budget) {
                let problem = format!(
                    "it takes {}, which is {} over its budget of {}",
                    human_bytes(size),
                    human_bytes(size - budget),
                    human_bytes(*budget)
                );
                findings.add(
                    Severity::Error,
                    vec![package.place(name)],
                    None,
                    problem,
                    "see `cuship size` for the savings on offer",
                );
            }
        }
        if !matched {
            findings.cannot_judge(
                format!(
                    "nothing matches the pattern of the budget of {}",
                    human_bytes(*budget)
                ),
                None,
            );
        }
    }
}
