//! `keyfold train`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use indicatif::HumanCount;
use keyfold_array::{SimdLevel, without_jit};
use rayon::iter::{ParallelBridge, ParallelIterator};

use super::Failure;
use super::progress::{Display, report_error};
use crate::{Config, RunError, Summary, train};

const MOST_SEEDS: u64 = 100_000;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file, or the name of a preset such as ppo_cartpole
    config: PathBuf,
    /// Train this seed instead of the config's
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Train several seeds in parallel, such as 0..16 (the end is excluded)
    #[arg(long, value_name = "A..B", value_parser = parse_seeds)]
    seeds: Option<RangeInclusive<u64>>,
    /// Change a setting, such as ppo.clip=0.1; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Put each run in DIR/seed-N [default: the next free runs/<config>-<n>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Use at most this many threads; results do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Run each operation on its own instead of compiling: much slower, for debugging
    #[arg(long)]
    no_jit: bool,
    /// Print each run's result as one line of JSON
    #[arg(long)]
    json: bool,
}

fn parse_seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let ends = text
        .split_once("..")
        .and_then(|(start, end)| Some((start.parse().ok()?, end.parse().ok()?)));
    match ends {
        Some((start, end)) if start >= end => {
            Err(format!("the end is excluded, so it must be above {start}"))
        }
        Some((start, end)) if end - start > MOST_SEEDS => {
            Err(format!("{MOST_SEEDS} seeds are the most"))
        }
        Some((start, end)) => Ok(start..=end - 1),
        None => Err("write the first seed and the one after the last, such as 0..16".into()),
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<(), Failure> {
    SimdLevel::current().map_err(Failure::bad_input)?;
    let overrides: Vec<&str> = arguments.overrides.iter().map(String::as_str).collect();
    let config = Config::load(&arguments.config, &overrides).map_err(Failure::bad_input)?;
    let only = arguments.seed.unwrap_or(config.seed);
    let seeds = arguments.seeds.clone().unwrap_or(only..=only);
    let count = seeds.clone().count();

    let out = match &arguments.out {
        Some(out) => fs::create_dir_all(out)
            .map(|()| out.clone())
            .map_err(|cause| RunError::Write { path: out.clone(), cause }),
        None => claim_next_folder(&arguments.config),
    };
    let out = out.map_err(Failure::bad_input)?;
    let folder = |seed: u64| out.join(format!("seed-{seed}"));
    if let Some(taken) = seeds.clone().map(folder).find(|folder| folder.exists()) {
        return Err(Failure::bad_input(RunError::Exists(taken)));
    }

    let display = Display::new(count as u64);
    let fails = |&seed: &u64| {
        let run =
            || train(&Config { seed, ..config.clone() }, &folder(seed), display.observer(seed));
        let result = if arguments.no_jit { without_jit(run) } else { run() };
        display.around(|| {
            let printed = result
                .map_err(|error| error.to_string())
                .and_then(|summary| print(&summary, arguments.json));
            printed.inspect_err(|error| report_error(&format!("seed {seed}: {error}"))).is_err()
        })
    };
    let threads = arguments.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads.min(count))
        .use_current_thread()
        .build();
    let pool =
        pool.map_err(|error| Failure::Run(format!("cannot start {threads} threads: {error}")))?;
    match pool.install(|| seeds.par_bridge().filter(fails).count()) {
        0 => Ok(()),
        failed => Err(Failure::Run(format!("{failed} of {count} runs failed"))),
    }
}

/// Makes the first `runs/<name>-<n>` that does not exist.
fn claim_next_folder(config: &Path) -> Result<PathBuf, RunError> {
    let (runs, name) =
        (Path::new("runs"), config.file_stem().unwrap_or_default().to_string_lossy());
    fs::create_dir_all(runs).map_err(|cause| RunError::Write { path: runs.to_owned(), cause })?;
    let mut number = 1;
    loop {
        let path = runs.join(format!("{name}-{number}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => number += 1,
            Err(cause) => return Err(RunError::Write { path, cause }),
        }
    }
}

fn print(summary: &Summary, as_json: bool) -> Result<(), String> {
    let Summary { run, steps, seconds, steps_per_second, eval_return, digest, .. } = summary;
    let line = match as_json {
        true => serde_json::to_string(summary).expect("a summary is plain data"),
        false => format!(
            "{run}: return {eval_return:.1} after {} steps in {seconds:.1} s ({} steps/s), digest {digest:.12}",
            HumanCount(*steps),
            HumanCount(*steps_per_second),
        ),
    };
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print the result: {error}"))
        }
        _ => Ok(()),
    }
}
