# Writes alphabet.json: labels in the order that R's factor() gives them under en_US.
#   Rscript alphabet.R, in this folder (needs jsonlite, and an R that was built with ICU)
icuSetCollate(locale = "en_US")
set.seed(1)
usual <- c(
  "control", "Treated", "Control", "treated", "CONTROL", "Placebo", "drug A", "Drug B", "drug_a",
  "drugA", "drug-a", "drug.a", "Étang", "Forêt", "etang", "Zürich", "Zug", "Århus", "Aalborg", "Ørsted",
  "Oslo", "Łódź", "Lyon", "Straße", "Strasse", "Ærø", "São Paulo", "Santos", "<5", ">=65", "≥65", "10+",
  "5-9", "10-14", "(other)", "1st", "2nd", "10th", "$", "%", "no", "Yes", "N/A", "don't know", "α", "β"
)
ascii <- intToUtf8(32:126, multiple = TRUE)
signs <- strsplit("–—¡¿·‘’“”«»§¶°©®±÷×¬−≤≥¤¢£¥€", "")[[1]]
accented <- strsplit("aAáÁàăâåäãąāeEéèêěëėęoOóőöøØõcçčćnñlłdđ", "")[[1]]
words <- function(characters, n) replicate(n, paste(sample(characters, sample(3, 1), TRUE), collapse = ""))
labels <- c(usual, ascii, signs, accented, words(ascii, 200), words(accented, 200))
writeLines(jsonlite::toJSON(levels(factor(labels))), "alphabet.json")
