//! A report as CSV, SVG and one page of HTML.

use std::fs;
use std::path::Path;

use html_escape::encode_text;
use keyfold_rl::Fault;

use super::Report;
use crate::RunError;
use crate::run::{read_error, sha256, write_error, write_file};
use crate::stats::Estimate;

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
    pub fn files(&self) -> Result<Vec<(String, Vec<u8>)>, Fault> {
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
        let plots = self.plots()?;
        let mut files = vec![
            ("report.html".into(), self.page(plots.each_ref().map(|plot| &*plot.1))?.into_bytes()),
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
        files.extend(plots.map(|(name, svg)| (format!("{name}.svg"), svg.into_bytes())));
        Ok(files)
    }

    fn page(&self, [curves, intervals, profiles]: [&str; 3]) -> Result<String, Fault> {
        let metric = encode_text(&self.metric);
        let scores = html_table(&self.score_rows());
        let caveats: String =
            self.caveats().map(|caveat| format!("<li>{}</li>\n", encode_text(&caveat))).collect();
        let comparisons = match self.comparisons.is_empty() {
            true => String::new(),
            false => format!(
                "<h2>Probability of improvement</h2>\n{}",
                html_table(&self.comparison_rows())
            ),
        };
        let diagnostics = match &self.diagnostic_plots()?[..] {
            [] => String::new(),
            plots => format!("<h2>Losses and other diagnostics</h2>\n{}\n", plots.join("\n")),
        };
        Ok(format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <title>Final {metric}</title>\n<style>{STYLE}</style>\n<h1>Final {metric}</h1>\n\
             <p>The IQM is the mean of the middle half of the runs. Brackets and bands are 95% \
             stratified-bootstrap intervals. The plots show up to eight groups.</p>\n\
             {scores}\n<ul>\n{caveats}</ul>\n{intervals}\n\
             <h2>Learning curves</h2>\n{curves}\n{diagnostics}\
             <h2>Performance profiles</h2>\n{profiles}\n{comparisons}\n</html>\n"
        ))
    }
}
