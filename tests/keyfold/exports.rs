//! Which files `keyfold export` writes. `tests/python` checks what they compute.

use std::fs;

use tempfile::tempdir;

use crate::folders::{said, two_runs};
use crate::formats::fixture;
use crate::{exit, keyfold};

const TRAINING: &str = "export ppo_cartpole --set env=array:CartPole-v1 --training";

#[test]
fn the_ending_or_the_option_must_name_the_format_and_the_two_must_agree() {
    let folder = two_runs();
    let path = folder.path();
    for (options, problem) in [
        ("--out pole.tflite", "keyfold writes no .tflite files"),
        ("--out pole", "no ending that names a format"),
        ("--format onnx --out pole.c", "its ending means C, but the export is ONNX"),
        ("--format stablehlo --out pole.ONNX", "end the name in .mlir"),
        ("--format c --out pole.h", "ends in .c"),
        ("--out pole.onnx --batch 4", "only StableHLO"),
        ("--out pole.mlir --batch 0", "from 1 to 65536"),
        ("--out pole.safetensors --quantize int8", "int8 is for"),
    ] {
        assert!(said(path, &format!("export seed-0 {options}"), 2).contains(problem), "{options}");
    }
    assert!(said(path, &format!("{TRAINING} --out ppo.pt"), 2).contains("end the name in .mlir"));
    assert!(said(path, &format!("{TRAINING} --out ppo.onnx"), 2).contains("ending means ONNX"));
    let names = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with('p')).count(), 0);

    said(path, "export seed-0 --out pole.onnx", 0);
    said(path, "export seed-0 --format onnx --out pole.bin", 0);
    assert!(fs::read(path.join("pole.bin")).unwrap() == fs::read(path.join("pole.onnx")).unwrap());
    said(path, &format!("{TRAINING} --format stablehlo --out ppo.txt"), 0);
    assert!(path.join("ppo.state.npz").is_file());
}

#[cfg(unix)]
#[test]
fn an_export_goes_through_a_link_and_alone_into_standard_output() {
    let folder = two_runs();
    let path = folder.path();
    std::os::unix::fs::symlink("target.onnx", path.join("link.onnx")).unwrap();
    said(path, "export seed-0 --quantize int8 --episodes 0 --out link.onnx", 0);
    assert!(path.join("link.onnx").is_symlink());
    let model = fs::read(path.join("target.onnx")).unwrap();

    let line = "export seed-0 --quantize int8 --episodes 2 --format onnx --out /dev/stdout";
    let piped = keyfold(path).args(line.split(' ')).ok().unwrap();
    assert!(piped.stdout == model);
    assert!(String::from_utf8_lossy(&piped.stderr).contains("int8: mean return"));

    // This is what a shell's `>> log` does.
    fs::write(path.join("log"), "earlier").unwrap();
    let log = fs::File::options().append(true).open(path.join("log")).unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_keyfold"));
    command.current_dir(path).args(line.split(' ')).stdout(log);
    assert!(command.output().unwrap().status.success());
    assert!(fs::read(path.join("log")).unwrap() == [b"earlier", &model[..]].concat());

    let training = format!("{TRAINING} --format stablehlo --out /dev/stdout");
    assert!(said(path, &training, 2).contains("two files"));
}

#[test]
fn a_c_export_replaces_only_a_header_that_is_as_an_export_left_it() {
    let folder = two_runs();
    let path = folder.path();
    said(path, "export seed-0 --out pole.c", 0);
    let first = fs::read_to_string(path.join("pole.h")).unwrap();
    said(path, "export seed-1 --quantize int8 --episodes 0 --out pole.c", 0);
    let second = fs::read_to_string(path.join("pole.h")).unwrap();
    assert!(second != first && second.contains("void pole_act("));

    let source = fs::read(path.join("pole.c")).unwrap();
    let edited = second.replace("void pole_act(", "int mine;\nvoid pole_act(");
    for header in ["int mine;", &edited, &format!("{second}int mine;\n")] {
        fs::write(path.join("pole.h"), header).unwrap();
        assert!(said(path, "export seed-0 --out pole.c", 2).contains("would replace pole.h"));
        assert_eq!(fs::read_to_string(path.join("pole.h")).unwrap(), header);
        assert!(fs::read(path.join("pole.c")).unwrap() == source);
    }
}

#[test]
fn exported_training_replaces_only_the_untouched_state_of_an_earlier_export() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    let read = |name: &str| fs::read(path.join(name)).unwrap();
    fs::write(path.join("mine.state.npz"), "trained weights").unwrap();
    let refusal = said(path, &format!("{TRAINING} --out mine.mlir"), 2);
    assert!(refusal.contains("would replace mine.state.npz"), "{refusal}");
    assert_eq!(read("mine.state.npz"), b"trained weights");
    assert!(!path.join("mine.mlir").exists());

    said(path, &format!("{TRAINING} --out ppo.mlir"), 0);
    let first_state = read("ppo.state.npz");
    said(path, &format!("{TRAINING} --set seed=7 --out ppo.mlir"), 0);
    assert!(read("ppo.state.npz") != first_state);

    // A state of the same shapes and size stands in for weights that were trained and saved there.
    fs::write(path.join("ppo.state.npz"), &first_state).unwrap();
    let module = read("ppo.mlir");
    assert!(said(path, &format!("{TRAINING} --out ppo.mlir"), 2).contains("would replace"));
    assert!(read("ppo.state.npz") == first_state && read("ppo.mlir") == module);
}

#[test]
fn an_int8_export_succeeds_with_a_note_where_the_environment_cannot_be_made() {
    let folder = tempdir().unwrap();
    let mut command = keyfold(folder.path());
    command.arg("export").arg(fixture("python-v2")).args(["--quantize=int8", "--out=small.onnx"]);
    let note = exit(&mut command, 0);
    assert!(note.contains("cannot be scored here") && note.contains("needs Python"), "{note}");
    assert!(folder.path().join("small.onnx").is_file());
}
