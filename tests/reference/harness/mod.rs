pub mod array;
pub mod array_envs;
mod compare;
mod critics;
pub mod envs;
mod errors;
pub mod exported;
mod functions;
pub mod games;
mod layers;
mod losses;
pub mod minatar;
pub mod random;
pub mod rl;
mod sharing;
mod value;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Once;
use std::{env, fs, io};

use keyfold::array::{Device, default_device, device_get, jit, with_default_device, without_jit};
use serde_json::Value as Json;

use self::value::Value;

/// One line of a data file.
pub struct Case(Json);

impl Case {
    fn op(&self) -> &str {
        self.0["op"].as_str().unwrap()
    }

    fn is(&self, flag: &str) -> bool {
        self.0[flag] == true
    }
}

/// What becomes of a case.
pub enum Plan {
    /// It runs under `without_jit`, eagerly and then compiled, with its arrays as arguments.
    Both,
    /// It is plain Rust, and runs once.
    Once,
    /// A rule, named here, excuses it.
    SetAside(&'static str),
}

pub struct Family {
    plan: fn(&Case) -> Plan,
    /// The result for a case, which has `op`, `args` and `kwargs`.
    evaluate: fn(&Value) -> Value,
}

pub fn run_family(name: &str, family: Family) {
    run_cases(name, &family, &default_device().to_string(), |case, is_plain| {
        let evaluate = |call: Value| (family.evaluate)(&call);
        check(case, "without jit", |call| without_jit(|| evaluate(call)))?;
        if is_plain {
            return Ok(());
        }
        // A GPU has one route for an eager operation, which has just run.
        if default_device().is_cpu() {
            check(case, "eager", evaluate)?;
        }
        check(case, "compiled", jit(evaluate))
    });
}

/// A verdict that starts so gives the rule by which its case is set aside.
const ASIDE: &str = "set aside: ";

/// `judge` gets each case that is not set aside, and whether it is plain Rust.
fn run_cases(
    name: &str,
    family: &Family,
    place: &str,
    judge: impl Fn(&Case, bool) -> Result<(), String>,
) {
    let root = env::var_os("KEYFOLD_REFERENCE_DIR").map_or_else(
        || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/reference"),
        PathBuf::from,
    );
    let folder = fs::read_dir(root.join(name))
        .unwrap_or_else(|error| panic!("{}/{name}: {error}", root.display()));
    let mut files: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    assert!(!files.is_empty(), "there are no cases in {}/{name}", root.display());

    let mut passed = 0;
    let mut failures = Vec::new();
    let mut set_aside = BTreeMap::<_, usize>::new();
    for line in files.iter().flat_map(|file| {
        fs::read_to_string(file).unwrap().lines().map(String::from).collect::<Vec<_>>()
    }) {
        let case = Case(serde_json::from_str(&line).unwrap());
        let verdict = match (family.plan)(&case) {
            Plan::Both => judge(&case, false),
            Plan::Once => judge(&case, true),
            Plan::SetAside(rule) => Err(format!("{ASIDE}{rule}")),
        };
        match verdict {
            Err(rule) if rule.starts_with(ASIDE) => {
                *set_aside.entry(rule[ASIDE.len()..].to_owned()).or_default() += 1
            }
            // The library's refusal counts only where the case does have such a type.
            Err(failure)
                if failure.contains("but a GPU holds only")
                    && ["t64\"", "t16\"", "x128\""]
                        .iter()
                        .any(|name| line.replace("int16", "").contains(name)) =>
            {
                *set_aside
                    .entry("a 64-bit or half-precision type, which a GPU refuses by name".into())
                    .or_default() += 1;
            }
            Err(failure) if failure.contains(errors::UNCALLABLE) && case.0["error"].is_string() => {
                *set_aside.entry("an error that Rust's types rule out".into()).or_default() += 1;
            }
            Ok(()) => passed += 1,
            Err(failure) => failures.push(failure),
        }
    }

    let mut report = format!("\n{name} on {place}: {passed} cases pass, {} fail\n", failures.len());
    set_aside
        .iter()
        .for_each(|(rule, count)| writeln!(report, "  set aside, {count}: {rule}").unwrap());
    // Unlike `print!`, this shows when the test passes too.
    io::stdout().write_all(report.as_bytes()).unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(passed > 0, "every case of {name} was set aside");
}

fn check(case: &Case, mode: &str, evaluate: impl Fn(Value) -> Value) -> Result<(), String> {
    let call = Value::call(&case.0);
    let verdict = match (catch(|| evaluate(call)), case.0.get("error")) {
        (Ok(result), None) => with_default_device(Device::Cpu(0), || {
            compare::compare(&device_get(&result), &case.0["expect"], &case.0["tol"])
        }),
        (Ok(_), Some(kind)) => Err(format!("there was no {kind} error")),
        (Err(panic), None) => Err(panic.text),
        (Err(panic), Some(kind)) if errors::kind_of(&panic.text) != kind.as_str() => {
            Err(format!("this is no {kind} error: {}", panic.text))
        }
        (Err(panic), Some(_)) if panic.blames_the_caller => Ok(()),
        (Err(panic), Some(_)) => {
            Err(format!("the panic does not point at the caller: {}", panic.text))
        }
    };
    verdict.map_err(|problem| format!("{} ({mode}): {problem}", case.0["id"]))
}

struct Panic {
    text: String,
    blames_the_caller: bool,
}

fn catch<R>(body: impl FnOnce() -> R) -> Result<R, Panic> {
    thread_local! {
        static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
        static CAUGHT: Cell<String> = const { Cell::new(String::new()) };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if IS_CATCHING.get() { CAUGHT.set(info.to_string()) } else { usual(info) }
        }));
    });
    IS_CATCHING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING.set(false);
    result.map_err(|_| {
        let text = CAUGHT.take();
        Panic {
            blames_the_caller: text.replace('\\', "/").contains("tests/reference/harness/"),
            text,
        }
    })
}
