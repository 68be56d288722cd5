//! Collects remarks about hosts. Each remark is printed once, with all the hosts that it applies
//! to.

#[derive(Default)]
pub struct Notes<'a>(Vec<(String, Vec<&'a str>)>);

impl<'a> Notes<'a> {
    pub fn add(&mut self, host: &'a str, note: Option<String>) {
        let Some(note) = note else { return };
        match self.0.iter_mut().find(|(known, _)| *known == note) {
            Some((_, hosts)) => hosts.push(host),
            None => self.0.push((note, vec![host])),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `node1, node2: the remark`, in the order in which the remarks were first made.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(note, hosts)| format!("{}: {note}", hosts.join(", ")))
    }
}
