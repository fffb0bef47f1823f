//! Statistics over groups of runs. `docs/studies.md` says what each means.

mod drawing;
mod figure;
mod files;
mod groups;
mod plots;
mod record;
mod settings;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use keyfold_array::Key;
use serde::Serialize;

pub use self::figure::Figure;
use self::files::write_files;
use self::groups::{Group, printable};
use self::record::{DIAGNOSTICS, Record};
pub(crate) use self::record::{Series, series};
pub(crate) use self::text::{figure, table};
use crate::metrics::{FINAL_RETURN, Goal, TRAINING_RETURN, beside_success};
use crate::stats::{Estimate, Scores};
use crate::sweep::{FirstRung, Sweep};
use crate::{Ending, Run, RunError};

const RESAMPLES: usize = 10_000;
/// A band is only drawn, so it needs fewer resamples than a printed interval.
const BAND_RESAMPLES: usize = 500;
const CURVE_POINTS: usize = 80;
/// With more groups than this, each group is compared only with the best.
const MOST_PAIRED: usize = 8;
/// If any group has a longer name, tables give the groups letters and list their names apart.
const LONGEST_NAME: usize = 32;

/// What to report on.
#[derive(Default)]
pub(crate) struct ReportRequest {
    /// The folder of each run, and the name of its group if that is given.
    pub runs: Vec<(Option<String>, PathBuf)>,
    pub metric: Option<String>,
    pub goal: Option<Goal>,
    /// For an environment, the scores that become 0 and 1.
    pub scales: Vec<(String, Range<f64>)>,
}

impl ReportRequest {
    /// A request for the runs at or below `folders`, with each run once in a group. A folder that
    /// is passed over gets a `note`.
    pub fn of(
        folders: impl IntoIterator<Item = (Option<String>, PathBuf)>,
        mut note: impl FnMut(String),
    ) -> Result<Self, RunError> {
        let mut runs = Vec::new();
        let mut seen = BTreeSet::new();
        for (name, folder) in folders {
            let is_new = |run: &PathBuf| {
                seen.insert((name.clone(), run.canonicalize().unwrap_or(run.clone())))
            };
            let found = Run::find_noting(&folder, &mut note)?;
            runs.extend(found.into_iter().filter(is_new).map(|run| (name.clone(), run)));
        }
        Ok(Self { runs, ..Self::default() })
    }
}

/// What `keyfold report --json` prints for `folders`, each with its group's name if it has one.
/// With `out`, it writes the report's files there.
pub fn report(
    folders: Vec<(Option<String>, PathBuf)>,
    metric: Option<String>,
    goal: Option<Goal>,
    scales: Vec<(String, Range<f64>)>,
    out: Option<&Path>,
    figure: &Figure,
) -> Result<serde_json::Value, RunError> {
    figure.check().map_err(RunError::Other)?;
    let mut notes = Vec::new();
    let request = ReportRequest {
        metric,
        goal,
        scales,
        ..ReportRequest::of(folders, |note| notes.push(note))?
    };
    let mut report = Report::new(&request).map_err(RunError::Other)?;
    report.notes.extend(notes);
    out.map_or(Ok(()), |out| report.write(out, figure))?;
    Ok(serde_json::json!(report))
}

#[derive(Serialize)]
pub(crate) struct Report {
    metric: String,
    goal: Goal,
    curve_metric: String,
    groups: Vec<Summary>,
    comparisons: Vec<Comparison>,
    unfinished: Vec<String>,
    notes: Vec<String>,
    /// Whether the scores were put on a common scale.
    #[serde(skip)]
    is_scaled: bool,
    /// The folders of the sweeps that the runs belong to.
    #[serde(skip)]
    sweeps: BTreeSet<PathBuf>,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    /// What tables call the group: its short name, or its letters if any name is long.
    #[serde(skip)]
    tag: String,
    /// What legends call the group.
    #[serde(skip)]
    legend: String,
    runs: Vec<Score>,
    /// How many of the runs diverged, and how many failed.
    diverged: usize,
    failed: usize,
    stopped: usize,
    iqm: Estimate,
    mean: Estimate,
    median: Estimate,
    /// The IQM by step.
    curve: Vec<Point>,
    /// The share of runs above a score.
    profile: Vec<Point>,
    /// For each of the [`DIAGNOSTICS`], the IQM by step.
    #[serde(skip)]
    diagnostics: Vec<Vec<Point>>,
}

#[derive(Serialize)]
struct Score {
    run: String,
    env: String,
    seed: u64,
    score: f64,
    end: Ending,
}

#[derive(Serialize)]
struct Point {
    at: f64,
    #[serde(flatten)]
    estimate: Estimate,
}

#[derive(Serialize)]
struct Comparison {
    group: String,
    over: String,
    probability: Estimate,
    /// The positions of the two groups.
    #[serde(skip)]
    positions: [usize; 2],
}

/// The key is fixed, so that the same runs always give the same intervals.
fn key() -> Key {
    Key::new(0)
}

impl Group {
    fn tasks(&self) -> impl Iterator<Item = &[Record]> {
        self.runs.chunk_by(|a, b| a.task == b.task)
    }

    /// `None` unless every run has a value.
    fn scores_by(&self, value: impl Fn(&Record) -> Option<f64>) -> Option<Scores> {
        let tasks: Option<Vec<_>> =
            self.tasks().map(|runs| runs.iter().map(&value).collect()).collect();
        tasks.map(Scores::new)
    }

    fn scores(&self) -> Scores {
        Scores::new(self.tasks().map(|runs| runs.iter().map(Record::score).collect()))
    }

    /// What `estimate` makes of the runs' `series` by step. A run counts with its latest value.
    fn curve(
        &self,
        series: impl Fn(&Record) -> &Series,
        estimate: impl Fn(Scores) -> Estimate,
    ) -> Vec<Point> {
        let steps: BTreeSet<u64> =
            self.runs.iter().flat_map(&series).map(|point| point.0).collect();
        let point = |step: u64| {
            let latest = |run: &Record| {
                let series = series(run);
                Some(series[..series.partition_point(|point| point.0 <= step)].last()?.1)
            };
            Some(Point { at: step as f64, estimate: estimate(self.scores_by(latest)?) })
        };
        let stride = steps.len().div_ceil(CURVE_POINTS).max(1);
        Vec::from_iter(steps.into_iter().rev().step_by(stride))
            .into_iter()
            .rev()
            .filter_map(point)
            .collect()
    }

    /// A diagnostic is only a line, which needs no resampling.
    fn diagnostic(&self, at: usize) -> Vec<Point> {
        let line = |scores: Scores| {
            let value = scores.iqm();
            Estimate { value, low: value, high: value }
        };
        self.curve(|run| &run.diagnostics[at], line)
    }

    fn summarize(&self, range: &Range<f64>, letters: Option<String>) -> Summary {
        let scores = self.scores();
        let median = if self.tasks().count() == 1 { Scores::median_run } else { Scores::median };
        let [iqm, mean, median] = [Scores::iqm, Scores::mean, median]
            .map(|statistic| scores.estimate(key(), RESAMPLES, statistic));
        let share = |point: usize| {
            let at = range.start + (range.end - range.start) * point as f64 / CURVE_POINTS as f64;
            Point {
                at,
                estimate: scores.estimate(key(), BAND_RESAMPLES, |scores| scores.share_above(at)),
            }
        };
        let score = |run: &Record| Score {
            run: run.path.display().to_string(),
            env: run.task.0.clone(),
            seed: run.seed,
            score: run.score(),
            end: run.end.how,
        };
        let runs = self.runs.iter().map(score).collect();
        let profile = (0..=CURVE_POINTS).map(share).collect();
        let [diverged, failed, stopped] = [Ending::Diverged, Ending::Failed, Ending::Stopped]
            .map(|how| self.runs.iter().filter(|run| run.end.how == how).count());
        Summary {
            name: self.name.clone(),
            legend: letters
                .as_ref()
                .map_or(self.short_name.clone(), |it| format!("{it}: {}", self.short_name)),
            tag: letters.unwrap_or(self.short_name.clone()),
            runs,
            diverged,
            failed,
            stopped,
            iqm,
            mean,
            median,
            curve: self
                .curve(|run| &run.curve, |it| it.estimate(key(), BAND_RESAMPLES, Scores::iqm)),
            diagnostics: (0..DIAGNOSTICS.len()).map(|at| self.diagnostic(at)).collect(),
            profile,
        }
    }
}

/// A, B and so on to Z, and then AA. Numbers would be mistaken for a sweep's trials.
fn letters(position: usize) -> String {
    let earlier = (position / 26).checked_sub(1).map_or(String::new(), letters);
    format!("{earlier}{}", char::from(b'A' + (position % 26) as u8))
}

/// The span of `values`, with a margin, and never empty.
fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (least, most) = values
        .fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
    if least > most {
        return 0.0..1.0;
    }
    let margin =
        0.04 * if most - least > 1e-9 * most.abs() { most - least } else { most.abs().max(1.0) };
    least - margin..most + margin
}

impl Report {
    /// Writes its page, plots and tables into `out`.
    pub fn write(&self, out: &Path, figure: &Figure) -> Result<(), RunError> {
        let mut sweeps = Vec::new();
        for folder in &self.sweeps {
            sweeps.extend(FirstRung::read(folder)?.map(|rung| (folder.as_path(), rung)));
        }
        let files = self.files(&sweeps, figure);
        write_files(out, &files.map_err(|error| RunError::Other(error.to_string()))?)
    }

    /// If no run can be counted, the error says why.
    pub fn new(request: &ReportRequest) -> Result<Self, String> {
        let metric = request.metric.as_deref().unwrap_or(FINAL_RETURN);
        let curve_metric = request.metric.as_deref().unwrap_or(TRAINING_RETURN);
        let mut records = Vec::new();
        let mut unfinished = Vec::new();
        let mut notes = Vec::new();
        let has_it = |(_, run): &(_, PathBuf)| {
            Record::read(run, [metric; 2], false)
                .is_ok_and(|it| it.is_some_and(|it| !it.scores.is_empty()))
        };
        let has_a_goal = beside_success(metric).is_some() && request.runs.iter().any(has_it);
        for (name, folder) in &request.runs {
            match Record::read(folder, [metric, curve_metric], has_a_goal) {
                Ok(Some(record)) => records.push((name.clone(), record)),
                Ok(None) => unfinished.push(printable(&folder.display().to_string())),
                Err(cause) => notes.push(format!("{} is left out: {cause}", folder.display())),
            }
        }
        let has_any = !records.is_empty();
        for (env, scale) in request.scales.iter().filter(|_| has_any) {
            if !(scale.end - scale.start).is_normal() {
                return Err(format!("the scale of `{env}` must be two different numbers"));
            }
            let rescale =
                |value: &mut f64| *value = (*value - scale.start) / (scale.end - scale.start);
            let runs = records.iter_mut().map(|record| &mut record.1);
            let mut runs = runs.filter(|run| run.task.0.eq_ignore_ascii_case(env)).peekable();
            runs.peek()
                .ok_or(format!("--scale names `{env}`, but no run is of that environment"))?;
            let points = runs.flat_map(|run| run.curve.iter_mut().chain(&mut run.scores));
            points.map(|point| &mut point.1).for_each(rescale);
        }
        let goal = goal_of(request, metric, &records)?;
        count_the_lost_as_worst(&mut records, goal, &mut notes);
        if records.is_empty() {
            return Err(notes
                .into_iter()
                .next()
                .unwrap_or("no run has finished; `resume` goes on with them".into()));
        }

        let groups = groups::gather(records, &mut notes);
        for group in &groups {
            let cut = group.runs.iter().filter(|run| run.cut_episodes > 0).count();
            if cut > 0 {
                notes.push(format!(
                    "{cut} runs of {} were scored on episodes that `eval.max_steps` cut off",
                    group.name
                ));
            }
            if group.runs.len() > 1 && group.runs.iter().any(|run| run.is_undescribed) {
                notes.push(format!(
                    "{} pools runs from functions that keyfold 0.1.0 did not describe; check that \
                     they had the same environment",
                    group.name
                ));
            }
            if group.tasks().count() > 1 && request.scales.is_empty() {
                notes.push(format!(
                    "{} pools raw scores of several tasks; --scale puts them on one scale",
                    group.name
                ));
            }
        }
        if groups.iter().flat_map(Group::tasks).any(|runs| runs.len() < 5) {
            notes.push(
                "with fewer than 5 runs of a task, an interval is too narrow to trust".into(),
            );
        }
        let range = span(groups.iter().flat_map(|group| &group.runs).map(Record::score));
        let has_long_names =
            groups.iter().any(|group| group.short_name.chars().count() > LONGEST_NAME);
        let summary = |(at, group): (usize, &Group)| {
            group.summarize(&range, has_long_names.then(|| letters(at)))
        };
        let summaries: Vec<Summary> = groups.iter().enumerate().map(summary).collect();
        let two_above = request.runs.iter().filter_map(|(_, run)| run.parent()?.parent());
        let sweeps = BTreeSet::from_iter(two_above).into_iter().filter(|it| Sweep::is_kept_in(it));
        Ok(Self {
            metric: printable(metric),
            goal,
            curve_metric: printable(curve_metric),
            comparisons: compare(&groups, &summaries, goal),
            groups: summaries,
            is_scaled: !request.scales.is_empty(),
            sweeps: sweeps.map(Path::to_owned).collect(),
            unfinished,
            notes: notes.iter().map(|note| printable(note)).collect(),
        })
    }
}

/// Which way `metric` is better. It is an error if that is unknown and decides a lost run's score.
fn goal_of(
    request: &ReportRequest,
    metric: &str,
    records: &[(Option<String>, Record)],
) -> Result<Goal, String> {
    // A scale says which end is better.
    let scaled = (!request.scales.is_empty()).then_some(Goal::Max);
    let configured = records.iter().find_map(|(_, run)| run.goal);
    match request.goal.or(scaled).or(configured).or(Goal::usual(metric)) {
        None if records.iter().any(|(_, run)| run.end.how.is_lost()) => Err(format!(
            "some runs diverged or failed, and count as the worst `{metric}`; say which way that is \
             better, with `--goal max` or `--goal min`"
        )),
        goal => Ok(goal.unwrap_or(Goal::Max)),
    }
}

/// Gives each run that diverged or failed a score just beyond the worst value that any run of its
/// task ever logged. A task with no such value has no scale, and is left out.
fn count_the_lost_as_worst(
    records: &mut Vec<(Option<String>, Record)>,
    goal: Goal,
    notes: &mut Vec<String>,
) {
    let mut worst = BTreeMap::new();
    for (_, run) in &*records {
        for &(_, value) in run.scores.iter().chain(&run.curve) {
            let worst = worst.entry(run.task.clone()).or_insert(value);
            *worst = goal.signed(goal.signed(value).min(goal.signed(*worst)));
        }
    }
    let mut lost = BTreeMap::<_, (usize, String)>::new();
    for (_, run) in records.iter_mut().filter(|record| record.1.end.how.is_lost()) {
        let first = format!(
            "{} {}: {}",
            run.path.display(),
            run.end.how,
            run.end.cause.as_deref().unwrap_or_default()
        );
        lost.entry(run.task.clone()).or_insert((0, first)).0 += 1;
        if let Some(&least) = worst.get(&run.task) {
            let last = (run.end.step, goal.signed(goal.signed(least).next_down()));
            run.curve.retain(|point| point.0 < last.0);
            run.curve.push(last);
            run.scores = vec![last];
        }
    }
    records.retain(|record| worst.contains_key(&record.1.task));
    for (task, (count, first)) in lost {
        let fate = match worst.get(&task) {
            Some(&least) => format!("count as the worst value logged, {}", figure(least)),
            None => "none logged a value".to_owned(),
        };
        notes.push(format!(
            "{count} runs of {} diverged or failed, and {fate}; for one, {first}",
            task.0
        ));
    }
}

/// Each pair of groups that have the same tasks, with the better IQM first.
fn compare(groups: &[Group], summaries: &[Summary], goal: Goal) -> Vec<Comparison> {
    let mut order: Vec<usize> = (0..groups.len()).collect();
    let signed_iqm = |group: usize| goal.signed(summaries[group].iqm.value);
    order.sort_by(|&a, &b| signed_iqm(b).total_cmp(&signed_iqm(a)));
    let tasks = |group: usize| groups[group].tasks().map(|runs| &runs[0].task);
    let mut comparisons = Vec::new();
    for (rank, &worse) in order.iter().enumerate() {
        let rivals = order[..rank].iter().filter(|&&better| tasks(better).eq(tasks(worse)));
        for &better in rivals.take(if groups.len() > MOST_PAIRED { 1 } else { rank }) {
            let positions = [better, worse];
            let [better, worse] = positions.map(|at| &groups[at]);
            let [higher, lower] = if goal == Goal::Max { [better, worse] } else { [worse, better] };
            let probability =
                higher.scores().estimate_improvement(&lower.scores(), key(), RESAMPLES / 5);
            comparisons.push(Comparison {
                group: better.name.clone(),
                over: worse.name.clone(),
                probability,
                positions,
            });
        }
    }
    comparisons
}
