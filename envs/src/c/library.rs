//! The types and the functions of `keyfold_env.h`, and safe calls of those functions.
//!
//! Each call trusts the library to keep the promises of that header, as any loaded code is trusted.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;
use serde_json::{Map, Value as Json};

use super::spec::{Description, Spec};
use crate::{EnvError, Frame, VecEnvError};

const VERSION: u32 = 1;

#[repr(C)]
pub(super) struct Buffers {
    pub actions: *const u8,
    pub observations: *mut u8,
    pub rewards: *mut u8,
    pub statuses: *mut u8,
    pub masks: *mut u8,
    pub states: *mut u8,
}

#[repr(C)]
struct OptionEntry {
    name: *const c_char,
    value: *const c_char,
    is_used: i32,
}

#[repr(C)]
struct Options {
    entries: *mut OptionEntry,
    count: i32,
}

#[repr(C)]
struct Failure {
    env: i32,
    message: [u8; 508],
}

impl Failure {
    const NONE: Self = Self { env: 0, message: [0; 508] };

    fn cause(&self, function: &str) -> EnvError {
        match self.message.split(|&byte| byte == 0).next() {
            Some(text @ [_, ..]) => String::from_utf8_lossy(text).into(),
            _ => format!("`{function}` failed, and gave no message").into(),
        }
    }
}

type Open = unsafe extern "C" fn(i32, *mut Options, *mut Spec, *mut Failure) -> *mut c_void;
type Reset = unsafe extern "C" fn(*mut c_void, i32, u64, *const Buffers, *mut Failure) -> i32;
type Step = unsafe extern "C" fn(*mut c_void, *const Buffers, *mut Failure) -> i32;
type Close = unsafe extern "C" fn(*mut c_void);
type Save = unsafe extern "C" fn(*mut c_void, i32, *mut u8, usize) -> usize;
type Restore = unsafe extern "C" fn(*mut c_void, i32, *const u8, usize, *mut Failure) -> i32;
type Render = unsafe extern "C" fn(*mut c_void, i32, *mut u16, *mut u16) -> *const u8;

/// An open batch of a library, which is closed when it is dropped.
pub(super) struct Handle {
    batch: *mut c_void,
    count: usize,
    reset: Reset,
    step: Step,
    close: Close,
    saving: Option<(Save, Restore)>,
    render: Option<Render>,
    /// This keeps the functions loaded.
    _library: Library,
}

/// The function `name` of `library`, whose type must be `F`.
fn function<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: each caller names the type that the header declares for this function.
    let found = unsafe { library.get::<F>(name) };
    found.map(|symbol| *symbol).map_err(|_| {
        format!(
            "the library has no function `{name}`; define it in a file that includes keyfold_env.h"
        )
    })
}

impl Handle {
    pub fn open(
        path: &Path,
        count: usize,
        options: &Map<String, Json>,
    ) -> Result<(Self, Description), EnvError> {
        // An absolute path keeps the system from searching for another library of the same name.
        let path = std::path::absolute(path)?;
        ensure!(path.is_file(), "there is no file {}; build the library first", path.display());
        // SAFETY: the user has named this library to be run.
        let library = unsafe { Library::new(&path) }.map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            format!(
                "it cannot be loaded as a shared library ({cause}); build it with `-shared -fPIC`"
            )
        })?;
        let version: unsafe extern "C" fn() -> u32 = function(&library, "keyfold_env_version")?;
        // SAFETY: every version of the header declares this function alike.
        let version = unsafe { version() };
        ensure!(
            version == VERSION,
            "the library was built for version {version} of keyfold_env.h, but this keyfold takes version {VERSION}; \
             build it with this keyfold's header"
        );
        let open: Open = function(&library, "keyfold_env_open")?;
        let reset = function(&library, "keyfold_env_reset")?;
        let step = function(&library, "keyfold_env_step")?;
        let close = function(&library, "keyfold_env_close")?;
        let saving = match (
            function(&library, "keyfold_env_save"),
            function(&library, "keyfold_env_restore"),
        ) {
            (Err(_), Err(_)) => None,
            (save, restore) => Some((save?, restore?)),
        };
        let render = function(&library, "keyfold_env_render").ok();

        let as_text = |(name, value): (&String, &Json)| {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let texts = CString::new(&name[..]).ok().zip(CString::new(value).ok());
            texts.ok_or_else(|| {
                format!("the option `{name}` holds a zero byte, which C's strings cannot")
            })
        };
        let texts: Vec<_> = options.iter().map(as_text).collect::<Result<_, _>>()?;
        let entry = |(name, value): &(CString, CString)| OptionEntry {
            name: name.as_ptr(),
            value: value.as_ptr(),
            is_used: 0,
        };
        let mut entries = Vec::from_iter(texts.iter().map(entry));
        let mut given = Options { entries: entries.as_mut_ptr(), count: entries.len() as i32 };
        let mut spec = Spec {
            agents: null(),
            num_agents: 0,
            take_turns: 0,
            state_size: 0,
            max_episode_steps: 0,
        };
        let mut failure = Failure::NONE;
        // SAFETY: all three pointers, and the options' texts, are valid throughout the call.
        let batch = unsafe { open(count as i32, &raw mut given, &raw mut spec, &raw mut failure) };
        if batch.is_null() {
            return Err(failure.cause("keyfold_env_open"));
        }
        let handle = Self { batch, count, reset, step, close, saving, render, _library: library };
        if let Some((name, _)) = options.keys().zip(&entries).find(|(_, entry)| entry.is_used == 0)
        {
            return Err(format!("the library does not read the option `{name}`").into());
        }
        // SAFETY: the library keeps what `spec` points to until the batch is closed.
        Ok((handle, unsafe { spec.describe() }?))
    }

    /// `buffers` must have the sizes that the library's description implies, as in [`Self::step`].
    pub unsafe fn reset(
        &mut self,
        env: usize,
        seed: u64,
        buffers: &Buffers,
    ) -> Result<(), EnvError> {
        let mut failure = Failure::NONE;
        // SAFETY: the batch is open, and the caller vouches for the buffers.
        match unsafe { (self.reset)(self.batch, env as i32, seed, buffers, &raw mut failure) } {
            0 => Ok(()),
            _ => Err(failure.cause("keyfold_env_reset")),
        }
    }

    pub unsafe fn step(&mut self, buffers: &Buffers) -> Result<(), EnvError> {
        let mut failure = Failure::NONE;
        // SAFETY: the batch is open, and the caller vouches for the buffers.
        if unsafe { (self.step)(self.batch, buffers, &raw mut failure) } == 0 {
            return Ok(());
        }
        let env = usize::try_from(failure.env).ok().filter(|&env| env < self.count).unwrap_or(0);
        Err(VecEnvError::new(env, 0, failure.cause("keyfold_env_step")).into())
    }

    pub fn save(&self, env: usize) -> Option<Vec<u8>> {
        let (save, _) = self.saving?;
        // SAFETY: the batch is open, and with no capacity nothing is written.
        let mut saved = vec![0; unsafe { save(self.batch, env as i32, null_mut(), 0) }];
        // SAFETY: the batch is open, and `saved` has the capacity that is stated.
        let size = unsafe { save(self.batch, env as i32, saved.as_mut_ptr(), saved.len()) };
        (size == saved.len()).then_some(saved)
    }

    pub fn restore(&mut self, env: usize, saved: &[u8]) -> Result<(), EnvError> {
        let (_, restore) =
            self.saving.ok_or("the library has no function `keyfold_env_restore`")?;
        // A copy is aligned for any struct that the library may cast it to.
        let mut aligned = vec![0u128; saved.len().div_ceil(size_of::<u128>())];
        bytemuck::cast_slice_mut(&mut aligned)[..saved.len()].copy_from_slice(saved);
        let mut failure = Failure::NONE;
        // SAFETY: the batch is open, and `aligned` has at least the size that is stated.
        match unsafe {
            restore(self.batch, env as i32, aligned.as_ptr().cast(), saved.len(), &raw mut failure)
        } {
            0 => Ok(()),
            _ => Err(failure.cause("keyfold_env_restore")),
        }
    }

    pub fn render(&self, env: usize) -> Option<Frame> {
        let [mut width, mut height] = [0; 2];
        // SAFETY: the batch is open, and both lengths can be written.
        let pixels =
            unsafe { self.render?(self.batch, env as i32, &raw mut width, &raw mut height) };
        let len = 3 * usize::from(width) * usize::from(height);
        // SAFETY: the library has promised three bytes for each pixel.
        let rgb =
            (!pixels.is_null()).then(|| unsafe { std::slice::from_raw_parts(pixels, len) })?;
        Some(Frame::new(width, height).pixels(rgb.into()))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the batch is open, and it is not used again.
        unsafe { (self.close)(self.batch) };
    }
}
