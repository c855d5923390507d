//! Pruning a container image of PyTorch, beside umoci and at three times the size. It needs 30 GB of free disk.

use anyhow::Result;

use crate::race::Track;

/// Each layer of `large` first points the link `site` at a directory of its own, so nothing is hidden.
const MAKE_IMAGES: &str = "tar c -C $SITE --transform s,^,site/, --exclude 'libcuvs*' . | gzip > site.tar.gz
    for n in 1 2 3; do
      mkdir site$n; ln -sfn site$n site; tar c -b 1 site$n site | head -c 1024 | gzip | cat - site.tar.gz > $n.tar.gz
    done
    $ROOT/fixtures/layout.sh image site.tar.gz; $ROOT/fixtures/layout.sh large ?.tar.gz; rm *.tar.gz";
const BY_UMOCI: &str =
    "mkdir out; cp -rl image out; cd out; umoci unpack --rootless --image image:1 bundle
    cuship prune bundle/rootfs --gpu H100 --in-place; umoci repack --image image:small bundle";

/// From registry to registry, and again after a change at the top. The registry's log has the size of each answer.
const DAY_AFTER_DAY: &str = r#"port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
    printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: store}}\nhttp: {addr: "127.0.0.1:%s"}' $port > registry.yml
    docker-registry serve registry.yml >> requests 2> /dev/null & trap "kill $!" EXIT; sleep 1; at=docker://127.0.0.1:$port
    for day in 1 2; do
        echo $day > app.py; tar cf top.tar app.py; umoci raw add-layer --image image:1 --tag day$day top.tar; skopeo copy -q --dest-tls-verify=false oci:image:day$day $at/app:$day
        : > requests; before=$(du -sb store | cut -f1); start=$(date +%s%N)
        cuship prune $at/app:$day --gpu H100 --plain-http --layer-cache cache -o $at/small:$day > /dev/null
        echo "Day $day: $(( ($(date +%s%N) - start) / 1000000 )) ms, $(awk '/"GET/ { sum += $10 } END { printf "%.0f", sum }' requests) bytes down, $(( $(du -sb store | cut -f1) - before )) up, layers:" \
            $(skopeo inspect --tls-verify=false --format '{{range .Layers}}{{slice . 7 15}} {{end}}' $at/small:$day)
    done; du -sh cache
    cuship prune $at/app:2 --gpu H100 --plain-http -o $at/uncached:2 > /dev/null
    echo "Day 2 with the cache and without:" $(for name in small uncached; do skopeo inspect --tls-verify=false --format '{{.Digest}}' $at/$name:2; done)"#;

pub(crate) fn run(track: &Track) -> Result<()> {
    track.output(MAKE_IMAGES)?;
    let prune = |image: &str| format!("cuship prune {image} --gpu H100 -o out");
    let [large] = track.race([&prune("large")], 1)?;
    track.output("rm -r large")?;
    let [umoci, usual] = track.race([BY_UMOCI, &prune("image")], 3)?;
    println!(
        "| prune an image of PyTorch, beside `umoci unpack`, prune and `umoci repack` | {:.1} s | {:.1} s | {:.2} | {} MiB |",
        usual.median_seconds,
        umoci.median_seconds,
        umoci.median_seconds / usual.median_seconds,
        usual.memory
    );
    println!(
        "| the same three times over | {:.1} s | | | {} MiB |",
        large.median_seconds, large.memory
    );
    print!("\n{}", track.output(DAY_AFTER_DAY)?);
    print!("\nDownloads in MiB:\n{}", track.output("du -sm image out")?);
    Ok(())
}
