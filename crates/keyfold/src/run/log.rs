//! A run's metrics, as lines of JSON and as TensorBoard events.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json};

use super::{RunError, events, read_error, write_error};
use crate::metrics::ELAPSED;

pub(crate) const METRICS: &str = "metrics.jsonl";

pub(super) struct Log {
    /// All the lines so far. A checkpoint holds them, so that a resumed run has no gap or repeat.
    pub text: String,
    /// The latest value under each name.
    pub latest: BTreeMap<String, f64>,
    pub last_step: u64,
    started: f64,
    lines: LogFile,
    events: LogFile,
}

struct LogFile {
    path: PathBuf,
    /// If this is `None`, the file is opened for each write.
    file: Option<File>,
}

impl LogFile {
    fn create(path: PathBuf, stays_open: bool) -> Result<Self, RunError> {
        let file = File::create(&path).map_err(write_error(&path))?;
        Ok(Self { path, file: stays_open.then_some(file) })
    }

    fn with_file(&self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<(), RunError> {
        let written = match &self.file {
            Some(file) => write(file),
            None => File::options().append(true).open(&self.path).and_then(|file| write(&file)),
        };
        written.map_err(write_error(&self.path))
    }

    fn append(&self, bytes: &[u8]) -> Result<(), RunError> {
        self.with_file(|mut file| file.write_all(bytes))
    }
}

impl Log {
    /// Starts both files anew, with the lines of `earlier`. The files of a stack's runs cannot all
    /// `stay_open`, since a process may have only so many open files.
    pub fn open(
        folder: &Path,
        started: u64,
        earlier: &str,
        stay_open: bool,
    ) -> Result<Self, RunError> {
        let events = format!("events.out.tfevents.{started}.keyfold");
        let mut log = Self {
            text: String::new(),
            latest: BTreeMap::new(),
            last_step: 0,
            started: started as f64,
            lines: LogFile::create(folder.join(METRICS), stay_open)?,
            events: LogFile::create(folder.join(events), stay_open)?,
        };
        log.events.append(&events::header(log.started))?;
        for line in earlier.lines() {
            log.write(serde_json::from_str(line).map_err(read_error(folder))?)?;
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
        self.events.append(&events::scalars(time, step, values))?;
        let text = format!("{}\n", Json::Object(line));
        self.text += &text;
        self.lines.append(text.as_bytes())
    }

    pub fn sync(&self) -> Result<(), RunError> {
        self.lines.with_file(keyfold_backend::sync_to_disk)?;
        self.events.with_file(keyfold_backend::sync_to_disk)
    }
}
