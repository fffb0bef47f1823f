//! Which runs belong together, and what to call them.

use std::collections::{BTreeMap, BTreeSet};

use super::Record;

type Traits = BTreeMap<String, String>;

pub(super) struct Group {
    pub name: String,
    /// The name with its keys as short as they can be.
    pub short_name: String,
    /// The runs are sorted by task and seed, and each pair of those comes once.
    pub runs: Vec<Record>,
}

/// Groups the runs that have the same name, and the unnamed runs that have the same traits.
pub(super) fn gather(
    records: Vec<(Option<String>, Record)>,
    notes: &mut Vec<String>,
) -> Vec<Group> {
    let mut positions = BTreeMap::new();
    let mut members = Vec::<(Option<String>, Vec<Record>)>::new();
    for (name, record) in records {
        let identity = name.clone().ok_or_else(|| record.traits.clone());
        let at = *positions.entry(identity).or_insert(members.len());
        if at == members.len() {
            members.push((name, Vec::new()));
        }
        members[at].1.push(record);
    }
    let unnamed: Vec<Traits> = positions.into_keys().filter_map(Result::err).collect();
    let telling = telling_keys(&unnamed);
    let group = |(name, mut runs): (Option<String>, Vec<Record>)| {
        let [name, short_name] = [false, true].map(|is_short| {
            printable(&name.clone().unwrap_or_else(|| name_of(&runs[0].traits, &telling, is_short)))
        });
        runs.sort_by(|a, b| (&a.task, a.seed).cmp(&(&b.task, b.seed)));
        runs.dedup_by(|later, first| {
            let is_repeat = (&later.task, later.seed) == (&first.task, first.seed);
            if is_repeat {
                notes.push(format!(
                    "{} is left out: {} has the same seed",
                    later.path.display(),
                    first.path.display()
                ));
            }
            is_repeat
        });
        if runs
            .windows(2)
            .any(|pair| pair[0].task == pair[1].task && pair[0].traits != pair[1].traits)
        {
            notes.push(format!("{name} pools runs whose configs, labels or builds differ, or their environments or datasets"));
        }
        Group { name, short_name, runs }
    };
    members.into_iter().map(group).collect()
}

/// A few keys that tell all the groups apart. The keys most likely to matter are tried first.
fn telling_keys(groups: &[Traits]) -> Vec<String> {
    let all: BTreeSet<&str> = groups.iter().flat_map(Traits::keys).map(String::as_str).collect();
    let mut candidates = Vec::from_iter(all);
    let rank = |key: &str| ["label", "env", "algorithm"].iter().position(|first| *first == key);
    candidates.sort_by_key(|&key| (rank(key).unwrap_or(3), key == "build"));
    let distinct = |keys: &[&str]| {
        let values = |group| keys.iter().map(|&key| Traits::get(group, key)).collect::<Vec<_>>();
        groups.iter().map(values).collect::<BTreeSet<_>>().len()
    };
    // Within one kind of run, every setting that differs is worth naming.
    let kind = ["label", "env", "algorithm"];
    let differs = |key: &&str| match rank(key) {
        Some(_) => distinct(&[key]) > 1,
        None => distinct(&[&kind[..], &[key]].concat()) > distinct(&kind),
    };
    candidates.into_iter().filter(differs).map(str::to_owned).collect()
}

fn name_of(traits: &Traits, keys: &[String], is_short: bool) -> String {
    let last_word = |key: &str| key.rsplit('.').next().unwrap_or(key).to_owned();
    let is_clear =
        |key: &str| keys.iter().filter(|other| last_word(other) == last_word(key)).count() == 1;
    let part = |key: &str| {
        let value = traits.get(key)?;
        Some(if ["label", "env", "algorithm"].contains(&key) {
            value.clone()
        } else if is_short && is_clear(key) {
            format!("{}={value}", last_word(key))
        } else {
            format!("{key}={value}")
        })
    };
    let parts: Vec<String> = keys.iter().filter_map(|key| part(key)).collect();
    let plain = || {
        part("label").unwrap_or_else(|| {
            ["algorithm", "env"].map(|key| part(key).unwrap_or_default()).join(" on ")
        })
    };
    if parts.is_empty() { plain() } else { parts.join(", ") }
}

/// Control characters would act on a terminal, and XML allows neither them nor U+FFFE and U+FFFF.
pub(super) fn printable(text: &str) -> String {
    let is_barred = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.chars()
        .map(|c| if is_barred(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
