//! `keyfold report`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{Failure, print, tell};
use crate::report::{Figure, Report, ReportRequest};
use crate::{Goal, Run};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Folders with runs below them. NAME=DIR makes all runs below DIR one group
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Score and plot this metric [default: score eval/mean_reward, and plot rollout/ep_rew_mean]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Which way the metric is better [default: max for a return, and min for a loss]
    #[arg(long)]
    goal: Option<Goal>,
    /// Map an environment's scores from LOW..HIGH to 0..1; may be repeated
    #[arg(long = "scale", value_name = "ENV=LOW..HIGH", value_parser = parse_scale)]
    scales: Vec<(String, Range<f64>)>,
    /// Write report.html, SVG plots and CSV tables into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    figure: Figure,
}

fn parse_scale(text: &str) -> Result<(String, Range<f64>), &'static str> {
    let parse = || {
        let (env, range) = text.rsplit_once('=')?;
        let (low, high) = range.split_once("..")?;
        Some((env.to_owned(), low.parse().ok()?..high.parse().ok()?))
    };
    let is_wide = |(_, range): &(_, Range<f64>)| (range.end - range.start).is_normal();
    parse().filter(is_wide).ok_or("write two different numbers, as in Pendulum-v1=-1200..-150")
}

/// A name may have `=` in it, and so may a folder, so the split goes where a folder follows.
fn split_name(argument: &Path) -> (Option<String>, PathBuf) {
    let text = argument.to_str().filter(|_| !argument.exists()).unwrap_or_default();
    let mut splits =
        text.match_indices('=').map(|(at, _)| (&text[..at], Path::new(&text[at + 1..])));
    match splits.find(|(name, folder)| !name.is_empty() && folder.exists()) {
        Some((name, folder)) => (Some(name.to_owned()), folder.to_owned()),
        None => (None, argument.to_owned()),
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<(), Failure> {
    arguments.figure.check().map_err(Failure::BadInput)?;
    let folders = arguments.folders.iter().map(|argument| split_name(argument));
    let found = ReportRequest::of(folders, |note| tell(format!("note: {note}")))?;
    let request = ReportRequest {
        metric: arguments.metric.clone(),
        goal: arguments.goal,
        scales: arguments.scales.clone(),
        ..found
    };
    let report = Report::new(&request).map_err(Failure::BadInput)?;
    print(if arguments.json {
        serde_json::to_string(&report).expect("it is plain data")
    } else {
        report.to_text()
    })?;
    let Some(out) = &arguments.out else { return Ok(()) };
    report.write(out, &arguments.figure)?;
    tell(format!("wrote {} and the files beside it", out.join("report.html").display()));
    Ok(())
}

/// Prints the learning curve and the scores of the `runs` that have finished.
pub(super) fn print_overview(runs: &[Run]) -> Result<(), Failure> {
    let runs = runs.iter().map(|run| (None, run.path().to_owned())).collect();
    let Ok(report) = Report::new(&ReportRequest { runs, ..ReportRequest::default() }) else {
        return Ok(());
    };
    report
        .to_chart()
        .into_iter()
        .chain([report.to_text()])
        .try_for_each(|part| print(format!("\n{part}")))
}
