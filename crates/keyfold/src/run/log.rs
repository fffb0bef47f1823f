//! A run's metrics, as lines of JSON and as TensorBoard events.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json};

use super::{RunError, events, unread, unwritten};
use crate::metrics::ELAPSED;

pub(crate) const METRICS: &str = "metrics.jsonl";

pub(super) struct Log {
    /// All the lines so far. A checkpoint holds them, so that a resumed run has no gap or repeat.
    pub text: String,
    /// The latest value under each name.
    pub latest: BTreeMap<String, f64>,
    pub last_step: u64,
    started: f64,
    lines: (PathBuf, File),
    events: (PathBuf, File),
}

fn create(path: PathBuf) -> Result<(PathBuf, File), RunError> {
    File::create(&path).map_err(unwritten(&path)).map(|file| (path, file))
}

fn append((path, file): &mut (PathBuf, File), bytes: &[u8]) -> Result<(), RunError> {
    file.write_all(bytes).map_err(unwritten(&*path))
}

impl Log {
    /// Starts both files anew, with the lines of `earlier`.
    pub fn open(folder: &Path, started: u64, earlier: &str) -> Result<Self, RunError> {
        let mut log = Self {
            text: String::new(),
            latest: BTreeMap::new(),
            last_step: 0,
            started: started as f64,
            lines: create(folder.join(METRICS))?,
            events: create(folder.join(format!("events.out.tfevents.{started}.keyfold")))?,
        };
        append(&mut log.events, &events::header(log.started))?;
        for line in earlier.lines() {
            log.write(serde_json::from_str(line).map_err(unread(folder))?)?;
        }
        Ok(log)
    }

    pub fn add(&mut self, step: u64, metrics: BTreeMap<String, f64>) -> Result<(), RunError> {
        let values = metrics.into_iter().map(|(name, value)| (name, value.into()));
        self.write(values.fold(
            Map::from_iter([("step".into(), step.into())]),
            |mut line, (name, value)| {
                line.entry(name).or_insert(value);
                line
            },
        ))
    }

    fn write(&mut self, line: Map<String, Json>) -> Result<(), RunError> {
        let values =
            line.iter().skip(1).filter_map(|(name, value)| Some((name.as_str(), value.as_f64()?)));
        self.latest.extend(values.clone().map(|(name, value)| (name.to_owned(), value)));
        let time = self.started + line.get(ELAPSED).and_then(Json::as_f64).unwrap_or_default();
        let step = line.get("step").and_then(Json::as_u64).unwrap_or_default();
        self.last_step = step;
        append(&mut self.events, &events::scalars(time, step, values))?;
        let text = format!("{}\n", Json::Object(line));
        self.text += &text;
        append(&mut self.lines, text.as_bytes())
    }

    pub fn sync(&self) -> Result<(), RunError> {
        [&self.lines, &self.events].into_iter().try_for_each(|(path, file)| {
            keyfold_backend::sync_to_disk(file).map_err(unwritten(path))
        })
    }
}
