//! Which of the input's keys are kept, and under what names.

#[derive(Debug, Clone, Default)]
pub struct Keys {
    /// Without a list, all are kept.
    pub selected: Option<Vec<String>>,
    /// Keys, each with its column's name.
    pub renamed: Vec<(String, String)>,
    /// Columns whose encodings the user chose.
    pub given: Vec<String>,
}

impl Keys {
    pub fn is_kept(&self, key: &str) -> bool {
        self.selected.as_ref().is_none_or(|all| all.iter().any(|selected| selected == key))
    }

    pub fn column_of<'a>(&'a self, key: &'a str) -> &'a str {
        self.renamed.iter().find(|(old, _)| old == key).map_or(key, |(_, column)| column)
    }

    pub fn key_of<'a>(&'a self, column: &'a str) -> &'a str {
        self.renamed.iter().find(|(_, new)| new == column).map_or(column, |(key, _)| key)
    }

    /// The keys that the user has named in any way.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        let chosen = self.selected.iter().flatten().chain(self.renamed.iter().map(|(key, _)| key));
        chosen.map(String::as_str).chain(self.given.iter().map(|column| self.key_of(column)))
    }
}
