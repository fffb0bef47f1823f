//! A report as CSV, SVG and one page of HTML.

use std::fs;
use std::path::Path;

use html_escape::encode_text;
use keyfold_rl::Fault;

use super::groups::printable;
use super::settings::{self, key_and_value};
use super::{Figure, Report};
use crate::RunError;
use crate::run::{read_error, sha256, write_error, write_file};
use crate::stats::Estimate;
use crate::sweep::FirstRung;

/// This file lists the SHA-256 of each file that a report wrote, which the next report may replace.
const WRITTEN: &str = ".keyfold-report";

const STYLE: &str = "\
body { font: 15px/1.5 system-ui, sans-serif; max-width: 760px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 2em }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; width: 100%; font-size: 14px }
th, td { text-align: left; padding: 0.3em 0.8em 0.3em 0; border-bottom: 1px solid #ddd }
th, td { font-variant-numeric: tabular-nums; overflow-wrap: break-word }
td:last-child, td + td + td { white-space: nowrap } li { overflow-wrap: anywhere }";

/// Text that a spreadsheet will not take for a formula.
fn inert(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}

fn numbers(estimates: &[Estimate]) -> impl Iterator<Item = String> {
    estimates
        .iter()
        .flat_map(|estimate| [estimate.value, estimate.low, estimate.high])
        .map(|number| number.to_string())
}

fn csv(headings: &str, rows: impl Iterator<Item = Vec<String>>) -> Result<Vec<u8>, Fault> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(headings.split(' '))?;
    rows.into_iter().try_for_each(|row| writer.write_record(row))?;
    Ok(writer.into_inner()?)
}

/// A row for each setting of each of a sweep's trials.
fn settings_rows(sweep: &FirstRung) -> impl Iterator<Item = Vec<String>> {
    sweep.trials.iter().enumerate().flat_map(|(trial, (overrides, score))| {
        overrides.iter().map(move |text| {
            let (key, value) = key_and_value(text);
            let value = if value.parse::<f64>().is_ok() { value.to_owned() } else { inert(value) };
            vec![
                trial.to_string(),
                inert(key),
                value,
                score.map_or(String::new(), |it| it.to_string()),
            ]
        })
    })
}

fn html_table(rows: &[Vec<String>]) -> String {
    let row = |(at, cells): (usize, &Vec<String>)| {
        let tag = if at == 0 { "th" } else { "td" };
        format!(
            "<tr>{}</tr>\n",
            cells
                .iter()
                .map(|cell| format!("<{tag}>{}</{tag}>", encode_text(cell)))
                .collect::<String>()
        )
    };
    format!("<table>\n{}</table>", rows.iter().enumerate().map(row).collect::<String>())
}

/// Writes a report's `files` into `folder`, unless that would replace a file which no report wrote.
pub(crate) fn write_files(folder: &Path, files: &[(String, Vec<u8>)]) -> Result<(), RunError> {
    let written = fs::read_to_string(folder.join(WRITTEN)).unwrap_or_default();
    let mut hashes: Vec<String> = files.iter().map(|file| sha256(&file.1)).collect();
    for (at, path) in
        files.iter().map(|file| folder.join(&file.0)).enumerate().filter(|it| it.1.exists())
    {
        let there = sha256(&fs::read(&path).map_err(read_error(&path))?);
        if there != hashes[at] && !written.lines().any(|line| line == there) {
            return Err(read_error(path)(
                "the report would overwrite it; move it away, or choose another folder",
            ));
        }
        // The old file stays listed, in case a kill keeps it from being replaced.
        hashes.push(there);
    }
    fs::create_dir_all(folder).map_err(write_error(folder))?;
    write_file(&folder.join(WRITTEN), hashes.join("\n"))?;
    files.iter().try_for_each(|(name, contents)| write_file(&folder.join(name), contents))
}

impl Report {
    /// The name and the contents of each file.
    pub(super) fn files(
        &self,
        sweeps: &[(&Path, FirstRung)],
        figure: &Figure,
    ) -> Result<Vec<(String, Vec<u8>)>, Fault> {
        let groups = || self.groups.iter().map(|group| (inert(&group.name), group));
        let summary = groups().map(|(name, group)| {
            [name, group.runs.len().to_string()]
                .into_iter()
                .chain(numbers(&[group.iqm, group.mean, group.median]))
                .chain([group.diverged, group.failed, group.stopped].map(|count| count.to_string()))
                .collect()
        });
        let runs = groups().flat_map(|(name, group)| {
            group.runs.iter().map(move |run| {
                vec![
                    name.clone(),
                    inert(&run.run),
                    inert(&run.env),
                    run.seed.to_string(),
                    run.score.to_string(),
                    run.end.to_string(),
                ]
            })
        });
        let curves = groups().flat_map(|(name, group)| {
            group.curve.iter().map(move |point| {
                [name.clone(), point.at.to_string()]
                    .into_iter()
                    .chain(numbers(&[point.estimate]))
                    .collect()
            })
        });
        // The page has its own copies of the figures, since a size for print is too small for it.
        let page = self.page(sweeps, &Figure { size: None, ..figure.clone() })?;
        let mut files = vec![
            ("report.html".into(), page.into_bytes()),
            (
                "summary.csv".into(),
                csv(
                    "group runs iqm iqm_low iqm_high mean mean_low mean_high median median_low \
                     median_high diverged failed stopped",
                    summary,
                )?,
            ),
            ("runs.csv".into(), csv("group run env seed score end", runs)?),
            ("curves.csv".into(), csv("group step iqm iqm_low iqm_high", curves)?),
        ];
        let plots = [
            ("curves", self.curves(figure)?),
            ("diagnostics", self.diagnostics(figure)?),
            ("intervals", self.intervals(figure)?),
            ("profiles", self.profiles(figure)?),
        ];
        files.extend(plots.map(|(name, svg)| (format!("{name}.svg"), svg.into_bytes())));
        for (number, (_, sweep)) in (1..).zip(sweeps) {
            let name =
                if sweeps.len() > 1 { format!("settings-{number}") } else { "settings".into() };
            files.push((format!("{name}.svg"), settings::plot(sweep, figure)?.into_bytes()));
            files
                .push((format!("{name}.csv"), csv("trial key value score", settings_rows(sweep))?));
        }
        Ok(files)
    }

    fn page(&self, sweeps: &[(&Path, FirstRung)], figure: &Figure) -> Result<String, Fault> {
        let curves = self.curves(figure)?;
        let diagnostics = self.diagnostics(figure)?;
        let intervals = self.intervals(figure)?;
        let profiles = self.profiles(figure)?;
        let sweep_section = |(folder, sweep): &(&Path, FirstRung)| {
            let [folder, objective] =
                [&folder.display().to_string(), &sweep.objective].map(|it| printable(it));
            Ok(format!(
                "<h2>The settings of {}</h2>\n<p>Each dot is a trial. Its score is the IQM over its seeds of \
                 the objective: {}. A cross is a trial that diverged or failed.</p>\n{}\n",
                encode_text(&folder),
                encode_text(&objective),
                settings::plot(sweep, figure)?
            ))
        };
        let sweeps = sweeps.iter().map(sweep_section).collect::<Result<String, Fault>>()?;
        let metric = encode_text(&self.metric);
        let scores = html_table(&self.score_rows());
        let caveats: String = self
            .lettered_names()
            .chain(self.caveats())
            .map(|caveat| format!("<li>{}</li>\n", encode_text(&caveat)))
            .collect();
        let comparisons = match self.comparisons.is_empty() {
            true => String::new(),
            false => format!(
                "<h2>Probability of improvement</h2>\n{}",
                html_table(&self.comparison_rows())
            ),
        };
        Ok(format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <title>Final {metric}</title>\n<style>{STYLE}</style>\n<h1>Final {metric}</h1>\n\
             <p>The IQM is the mean of the middle half of the runs. Brackets and bands are 95% \
             stratified-bootstrap intervals. The plots show up to eight groups.</p>\n\
             {scores}\n<ul>\n{caveats}</ul>\n\
             <p>Below, a line is a group's IQM, a bar is its interval, and a dot is one run.</p>\n\
             {intervals}\n{sweeps}<h2>Learning curves</h2>\n{curves}\n\
             <h2>Losses and other diagnostics</h2>\n{diagnostics}\n\
             <h2>Performance profiles</h2>\n{profiles}\n{comparisons}\n</html>\n"
        ))
    }
}
