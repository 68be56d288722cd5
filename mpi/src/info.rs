//! Info objects: lists of keys and values. They work before `MPI_Init` and after `MPI_Finalize`.

use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::constants::INFO_ENV;
use crate::edge::Facts;
use crate::handle::{Kind, Object, Ref, create, kind};
use crate::{Handle, Result};

pub type Info = Ref<Dictionary>;

type Text = Vec<u8>;

#[derive(Default)]
pub struct Dictionary(Mutex<Vec<(Text, Text)>>);

impl Kind for Dictionary {
    kind!(Dictionary, "info object", Info, INFO_NULL, ERR_INFO);

    fn predefined(number: u32) -> Option<&'static Object<Self>> {
        static ENVIRONMENT: LazyLock<Object<Dictionary>> = LazyLock::new(|| {
            let (info, mut arguments) = (Dictionary::default(), std::env::args_os());
            info.set(b"command", arguments.next().unwrap_or_default().as_bytes());
            let arguments = Vec::from_iter(arguments).join(" ".as_ref());
            if !arguments.is_empty() {
                info.set(b"argv", arguments.as_bytes());
            }
            std::env::current_dir()
                .iter()
                .for_each(|folder| info.set(b"wdir", folder.as_os_str().as_bytes()));
            info.set(b"arch", std::env::consts::ARCH.as_bytes());
            Object::predefined(INFO_ENV, info)
        });
        (number == INFO_ENV).then(|| &*ENVIRONMENT)
    }
}

impl Dictionary {
    pub(crate) fn entries(&self) -> Vec<(Text, Text)> {
        self.0.lock().clone()
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Text> {
        self.0.lock().iter().find(|(known, _)| known == key).map(|(_, value)| value.clone())
    }

    pub(crate) fn set(&self, key: &[u8], value: &[u8]) {
        let mut entries = self.0.lock();
        match entries.iter_mut().find(|(known, _)| known == key) {
            Some((_, known)) => *known = value.into(),
            None => entries.push((key.into(), value.into())),
        }
    }
}

impl Clone for Dictionary {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.entries()))
    }
}

pub fn info_create() -> Result<Handle<Dictionary>> {
    create(Dictionary::default())
}

pub fn info_create_env() -> Result<Handle<Dictionary>> {
    info_dup(&Handle::new(INFO_ENV).get()?)
}

pub fn info_dup(info: &Info) -> Result<Handle<Dictionary>> {
    create(Dictionary::clone(info))
}

pub fn info_free(info: &mut Handle<Dictionary>) -> Result<()> {
    info.free(Ref::check_created)
}

pub fn info_set(facts: &Facts, info: &Info, key: &[u8], value: &[u8]) -> Result<()> {
    let (keys, values) = (facts.max_info_key as usize, facts.max_info_value as usize);
    ensure!(
        (1..keys).contains(&key.len()),
        ERR_INFO_KEY,
        "a key must have from 1 to {} bytes",
        keys - 1
    );
    ensure!(value.len() <= values, ERR_INFO_VALUE, "a value may have at most {values} bytes");
    info.set(key, value);
    Ok(())
}

pub fn info_delete(info: &Info, key: &[u8]) -> Result<()> {
    let deleted = info.0.lock().extract_if(.., |(known, _)| known == key).count();
    ensure!(deleted > 0, ERR_INFO_NOKEY, "there is no key {}", key.escape_ascii());
    Ok(())
}

pub fn info_get(info: &Info, key: &[u8], length: i32) -> Result<(Option<Text>, bool)> {
    ensure!(length >= 0, ERR_ARG, "the length {length} is negative");
    let value = info.get(key);
    let is_set = value.is_some();
    Ok((value, is_set))
}

pub fn info_get_string(info: &Info, key: &[u8], length: &mut i32) -> Result<(Option<Text>, bool)> {
    let (value, is_set) = info_get(info, key, *length)?;
    value.iter().for_each(|value| *length = value.len() as i32 + 1);
    Ok((value, is_set))
}

pub fn info_get_valuelen(info: &Info, key: &[u8]) -> Result<(Option<i32>, bool)> {
    let length = info.get(key).map(|value| value.len() as i32);
    Ok((length, length.is_some()))
}

pub fn info_get_nkeys(info: &Info) -> Result<i32> {
    Ok(info.0.lock().len() as i32)
}

pub fn info_get_nthkey(info: &Info, n: i32) -> Result<Text> {
    let key = info.0.lock().get(n as usize).map(|(key, _)| key.clone());
    key.ok_or_else(|| error!(ERR_ARG, "there is no key number {n}"))
}
