"""Reading and writing media: photos, RAW files, videos and XMP sidecars."""
