use crate::common::Scratch;

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_page_zooms_and_searches_in_chromium() {
    let scratch = Scratch::new();
    scratch.write("pkg/<img src=x onerror=alert(1)>.o", scratch.read("fill.o"));
    let seen = scratch.ok("cp libsample.so pkg; cuship size pkg --format html > size.html; python $ROOT/crates/cuship/tests/browse.py size.html '<double'");
    let lines: Vec<_> = seen
        .lines()
        .filter(|line| {
            !["ms:", "tiles:", "architecture:", "saving:"]
                .iter()
                .any(|start| line.starts_with(start))
        })
        .collect();
    crate::common::assert_has(
        &seen,
        &[
            "architecture: sm_",
            "saving: cuship ",
            "tiles: libsample.so",
            "| smooth | <",
        ],
    );
    let expected = [
        "rows: libsample.so | <img src=x onerror=alert(1)>.o",
        "gpu rows: 2",
        "zoomed: total | libsample.so",
        "found: libsample.so",
        "found: sample",
        "found: sample::smooth",
        "found: sample::smooth<double, 8>(double*, int)",
    ];
    assert_eq!(lines, expected);
}
