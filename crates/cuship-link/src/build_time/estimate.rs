//! From the replayed units to the whole build.

use super::Unit;

/// What the replays took, for each logged second or byte. `None` before the first.
pub(super) fn seconds_per_weight(units: &[Unit]) -> Option<f64> {
    let replayed = || units.iter().filter(|unit| unit.is_replayed);
    let weight: f64 = replayed().map(|unit| unit.weight).sum();
    (weight > 0.0).then(|| replayed().map(|unit| unit.timing.seconds).sum::<f64>() / weight)
}

/// Gives each unit that was not replayed a timing.
pub(super) fn complete(units: &mut [Unit]) {
    units.iter_mut().for_each(hold_to_logged_time);
    let Some(rate) = seconds_per_weight(units) else {
        return;
    };
    let (replayed, others): (Vec<_>, Vec<_>) = units.iter_mut().partition(|unit| unit.is_replayed);
    for unit in others {
        let unlikeness = |other: &Unit| (other.targets != unit.targets, distance(unit, other));
        let Some(like) = replayed.iter().min_by_key(|other| unlikeness(other)) else {
            continue;
        };
        // Without a log, weights are rough across very different units, so the nearest one sets the rate.
        let rate = if unit.logged_seconds.is_some() {
            rate
        } else {
            like.timing.seconds / like.weight
        };
        unit.timing = like.timing.scaled_to(unit.weight * rate);
        // Functions do not carry over to another unit.
        unit.timing.by_function.clear();
        if like.targets != unit.targets {
            unit.timing.cubins_of.clear();
            let each = unit.timing.by_architecture.values().sum::<f64>()
                / unit.targets.len().max(1) as f64;
            unit.timing.by_architecture = unit
                .targets
                .iter()
                .map(|target| (target.clone(), each))
                .collect();
        }
    }
}

/// Timers or a busier machine can slow a replay down. On one thread, the build cannot have used more
/// CPU time than it logged.
fn hold_to_logged_time(unit: &mut Unit) {
    /// A log that is shorter still comes from a compiler cache.
    const MOST_SLOWDOWN: f64 = 2.0;
    if let Some(logged) = unit.logged_seconds
        && !unit.has_threads
        && (logged..logged * MOST_SLOWDOWN).contains(&unit.timing.seconds)
    {
        unit.timing = unit.timing.scaled_to(logged);
    }
}

/// How far apart two units are in time and in device code. Time alone would not do: a slow unit with
/// little device code spends its time on headers, and one with much spends it in ptxas.
fn distance(one: &Unit, other: &Unit) -> u64 {
    let apart = |a: f64, b: f64| (a / b).ln().abs();
    let bytes = |unit: &Unit| unit.device_bytes.max(1) as f64;
    ((apart(one.weight, other.weight) + apart(bytes(one), bytes(other))) * 1e3) as u64
}

#[cfg(test)]
mod tests {
    use super::super::Timing;
    use super::*;

    fn logged(seconds: f64, device_bytes: usize) -> Unit {
        Unit {
            object: "a.o".into(),
            logged_seconds: Some(seconds),
            is_replayed: false,
            failure: None,
            has_threads: false,
            timing: Timing::default(),
            weight: seconds,
            targets: ["sm_90".to_owned()].into(),
            device_bytes,
        }
    }

    /// `unit`, after a replay that spent all its time in one phase and on one function.
    fn replayed(unit: Unit, phase: &str, seconds: f64) -> Unit {
        Unit {
            is_replayed: true,
            timing: Timing {
                seconds,
                by_phase: [(phase.to_owned(), seconds)].into(),
                by_function: [("kernel".to_owned(), seconds)].into(),
                ..Timing::default()
            },
            ..unit
        }
    }

    #[test]
    fn a_replay_is_held_to_the_logged_time() {
        for (seconds, has_threads, expected) in [
            (13.0, false, 10.0),
            (8.0, false, 8.0),
            (13.0, true, 13.0),
            (50.0, false, 50.0),
        ] {
            let mut unit = replayed(logged(10.0, 1), "cicc", seconds);
            unit.has_threads = has_threads;
            hold_to_logged_time(&mut unit);
            assert_eq!(unit.timing.seconds, expected);
            assert!((unit.timing.by_function["kernel"] - expected).abs() < 1e-9);
        }
    }

    #[test]
    fn a_slow_unit_with_little_device_code_follows_another_with_little() {
        // The build ran two jobs on each core, so it logged twice the CPU time.
        let mut units = [
            replayed(logged(300.0, 9_000_000), "ptxas", 150.0),
            replayed(logged(40.0, 130_000), "cicc", 20.0),
            logged(160.0, 90_000),
            logged(160.0, 3_000_000),
        ];
        complete(&mut units);
        for (unit, phase) in units[2..].iter().zip(["cicc", "ptxas"]) {
            assert_eq!(unit.timing.by_phase, [(phase.to_owned(), 80.0)].into());
            assert!(unit.timing.by_function.is_empty());
        }
    }
}
