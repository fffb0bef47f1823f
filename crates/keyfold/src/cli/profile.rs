//! `keyfold profile`.

use std::path::PathBuf;
use std::time::Instant;

use keyfold_array::{launches, profile, transfers, with_default_device};
use keyfold_rl::{Phases, TrainError, Trainer};

use super::device::DeviceArgument;
use super::{Failure, print};
use crate::Registry;
use crate::report::table;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file, or the name of a preset such as ppo_cartpole
    config: PathBuf,
    /// Change a setting, such as ppo.clip=0.1; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Time this much training for each table, unless the run ends sooner
    #[arg(long, value_name = "N", default_value_t = 3)]
    seconds: u64,
    #[command(flatten)]
    device: DeviceArgument,
}

pub(super) fn run(registry: &Registry, arguments: &Arguments) -> Result<(), Failure> {
    let overrides: Vec<&str> = arguments.overrides.iter().map(String::as_str).collect();
    let config = registry.load(&arguments.config, &overrides).map_err(Failure::bad_input)?;
    let device = arguments.device.device.unwrap_or_default();
    let trainer = || with_default_device(device, || config.trainer(1));
    let description = match device.is_cpu() {
        true => cpu_times(trainer, arguments.seconds),
        false => trainer().and_then(|mut trainer| gpu_counts(&mut trainer, arguments.seconds)),
    };
    print(description.map_err(Failure::run)?)
}

/// Timing each kernel would inflate the phases with small ones, so each table has a run of its own.
fn cpu_times(
    trainer: impl Fn() -> Result<Trainer, TrainError>,
    seconds: u64,
) -> Result<String, TrainError> {
    let train = |mut trainer: Trainer| {
        let start = Instant::now();
        while !trainer.is_finished() && start.elapsed().as_secs() < seconds {
            trainer.step()?;
        }
        Ok::<_, TrainError>(trainer.steps())
    };
    let first = trainer()?;
    let (steps, phases) = Phases::time(|| train(first));
    let phases = format!("{phases}, for {} steps", steps?);
    let second = trainer()?;
    let (steps, kernels) = profile(|| train(second));
    Ok(format!("{phases}\n\n{kernels}, for {} steps", steps?))
}

/// A row for each iteration that builds kernels, and a mean for those between and after.
fn gpu_counts(trainer: &mut Trainer, seconds: u64) -> Result<String, TrainError> {
    let counts = || {
        let (launches, transfers) = (launches(), transfers());
        [launches.kernels_built, launches.count, transfers.uploads, transfers.downloads]
    };
    let mut spans: Vec<Span> = Vec::new();
    // Compiling does not count towards the time asked for.
    let timed = |spans: &[Span]| {
        spans.iter().filter(|it| it.counts[0] == 0).map(|it| it.seconds).sum::<f64>()
    };
    while !trainer.is_finished() && timed(&spans) < seconds as f64 {
        let (start, before) = (Instant::now(), counts());
        trainer.step()?;
        let (seconds, after) = (start.elapsed().as_secs_f64(), counts());
        if after[0] > before[0] || spans.last().is_none_or(|last| last.counts[0] > 0) {
            spans.push(Span::default());
        }
        let span = spans.last_mut().expect("one has been begun");
        (0..after.len()).for_each(|at| span.counts[at] += after[at] - before[at]);
        span.iterations += 1;
        span.seconds += seconds;
    }
    let row = |span: &Span| {
        let each = |total: f64| format!("{:.1}", total / span.iterations as f64);
        let means = [1e3 * span.seconds].into_iter().chain(span.counts.map(|count| count as f64));
        [span.iterations.to_string()].into_iter().chain(means.map(each)).collect()
    };
    let headings = ["Iterations", "ms each", "Kernels built", "Launches", "Uploads", "Downloads"];
    let rows: Vec<_> =
        [headings.map(String::from).to_vec()].into_iter().chain(spans.iter().map(row)).collect();
    Ok(format!("{}\nfor {} steps", table(&rows), trainer.steps()))
}

/// Some iterations in a row on a GPU, with their totals.
#[derive(Default)]
struct Span {
    iterations: u64,
    seconds: f64,
    /// The kernels built, the launches, the uploads and the downloads.
    counts: [u64; 4],
}
