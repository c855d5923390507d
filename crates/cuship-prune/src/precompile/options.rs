//! The options that a PTX entry records for ptxas. They come from the input, so they are not trusted.

use super::{Blocked, Obstacle};

const RELOCATABLE: [&str; 4] = ["-c", "--compile-only", "-ewp", "--extensible-whole-program"];
/// cuship gives these itself.
const REPLACED_WITH_VALUE: [&str; 4] = ["-arch", "--gpu-name", "-m", "--machine"];
/// A newer ptxas warns of more, and the driver would not stop at that.
const DROPPED: [&str; 5] = ["-Werror", "--warning-as-error", "-v", "--verbose", "-m64"];
const NAME_FILES: [&str; 4] = ["-o", "--output-file", "-optf", "--options-file"];

pub(super) fn for_ptxas(recorded: &str, is_link_input: bool) -> Result<Vec<String>, Blocked> {
    let mut options = Vec::new();
    let mut words = recorded.split_whitespace();
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or_default();
        if RELOCATABLE.contains(&name) && !is_link_input {
            return Err(Obstacle::Relocatable.since(NOT_LINKED));
        }
        // ptxas runs in an empty directory, which it cannot leave without a slash or an options file.
        if NAME_FILES
            .iter()
            .any(|option| name.trim_start_matches('-') == option.trim_start_matches('-'))
            || word.contains(['/', '@'])
        {
            return Err(
                Obstacle::Unsupported.since(format!("its recorded option `{word}` names a file"))
            );
        }
        if REPLACED_WITH_VALUE.contains(&word) {
            words.next();
        } else if !(REPLACED_WITH_VALUE.contains(&name) || DROPPED.contains(&name)) {
            options.push(word.to_owned());
        }
    }
    if is_link_input
        && !options
            .iter()
            .any(|option| RELOCATABLE.contains(&option.as_str()))
    {
        options.push("-c".into());
    }
    Ok(options)
}

pub(crate) const NOT_LINKED: &str =
    "it is -rdc code that is not linked yet; precompile the library or program that links it";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_options_for_the_code_get_through() {
        let options = for_ptxas(
            " -O1 -arch sm_80 --fmad false -Werror --gpu-name=sm_80 -maxrregcount=40 ",
            false,
        )
        .unwrap();
        assert_eq!(options, ["-O1", "--fmad", "false", "-maxrregcount=40"]);
        for recorded in [
            "-o x",
            "--options-file=module.ptx",
            "@module.ptx",
            "--trace /etc/x",
        ] {
            assert_eq!(
                for_ptxas(recorded, true).unwrap_err().0,
                Obstacle::Unsupported
            );
        }
        assert_eq!(
            for_ptxas("--compile-only ", false).unwrap_err().0,
            Obstacle::Relocatable
        );
    }
}
