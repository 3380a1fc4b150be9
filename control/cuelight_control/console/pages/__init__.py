"""One module for each page, with its routes and the view that its template draws."""
